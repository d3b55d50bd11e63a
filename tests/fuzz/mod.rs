//! A seeded mutation fuzzer for the parsers. It is compiled into the library's tests, since they are private.
//!
//! FUZZ_ROUNDS and FUZZ_SEED make a longer or a different run. A failure prints the input, to be kept as a seed.

mod targets;

use std::panic::{RefUnwindSafe, catch_unwind};

const AWKWARD: [&str; 18] = [
    "\0",
    "\n",
    "\r\n",
    "\x1b[",
    "é",
    "\u{feff}",
    "𝟘",
    "-",
    "/",
    "::",
    "=",
    "\"",
    "\\",
    "%",
    "4294967296",
    "18446744073709551615",
    "1e308",
    "NaN",
];

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

/// `target` says whether the input was accepted. Those that were become starting points themselves.
fn fuzz(seeds: &[impl AsRef<[u8]>], target: impl Fn(&[u8]) -> bool + RefUnwindSafe) {
    let mut random = fastrand::Rng::with_seed(setting("FUZZ_SEED", 1));
    let mut corpus: Vec<Vec<u8>> = seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
    let (rounds, mut accepted) = (setting("FUZZ_ROUNDS", 5000), 0);
    for _ in 0..rounds {
        let mut input = corpus[random.usize(..corpus.len())].clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=input.len());
            let end = (start + random.usize(..4).pow(2)).min(input.len());
            let donor = &corpus[random.usize(..corpus.len())];
            let patch = match random.u8(..5) {
                0 => vec![],
                1 => (start..end).map(|_| random.u8(..)).collect(),
                2 => vec![0xff; end - start],
                3 => AWKWARD[random.usize(..AWKWARD.len())].into(),
                _ => donor.iter().copied().skip(random.usize(..=donor.len())).take(random.usize(..24)).collect(),
            };
            input.splice(start..end, patch);
        }
        let outcome = catch_unwind(|| target(&input));
        if outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii())) && input.len() < 2000 {
            accepted += 1;
            corpus.push(input);
            if corpus.len() > 200 {
                corpus.swap_remove(random.usize(seeds.len()..200));
            }
        }
    }
    assert!(accepted > rounds / 100 && accepted < rounds, "{accepted} of {rounds} accepted: the run proves little");
}
