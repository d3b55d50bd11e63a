//! A seeded mutation fuzzer for the parsers. It is compiled into the library's tests, since they are private.
//!
//! `cargo test` gives each target a moment. With FUZZ_MINUTES it runs for that long, and FUZZ_SEED makes a different run.
//! A failure prints the input, to be made a test of the code at fault.

mod agents;
mod decisions;
mod loads;
mod nodes;
mod pages;
mod triggers;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use fastrand::Rng;

const NUMBERS: [&str; 12] =
    ["0", "-1", "0.001", "1e-300", "1000", "1e9", "1e15", "4294967296", "18446744073709551615", "1e308", "NaN", "+Inf"];
const MAX_INPUT: usize = 4000;
const MAX_CORPUS: usize = 200;
const AWKWARD: [&str; 19] =
    ["\0", "\n", "\r\n", "\x1b[", "é", "\u{feff}", "𝟘", "-", "/", "::", "=", "\"", "\\", "%", ",", " ", "(", ")", "|"];

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> Option<T> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

fn mutate(input: &mut Vec<u8>, donor: &[u8], random: &mut Rng) {
    let mut start = random.usize(..=input.len());
    let mut end = (start + random.usize(..4).pow(2)).min(input.len());
    let patch = match random.u8(..10) {
        0 => vec![],
        1 => (start..end).map(|_| random.u8(..)).collect(),
        2 => vec![0xff; end - start],
        3 => AWKWARD[random.usize(..AWKWARD.len())].into(),
        4 => donor.iter().copied().skip(random.usize(..=donor.len())).take(random.usize(..24)).collect(),
        // The rest keep the syntax, more often than not, and so reach further.
        5 => {
            end = (start + 1).min(input.len());
            input[start..end].iter().map(|byte| byte ^ (1 << random.u8(..7))).collect()
        }
        6 | 7 => {
            let is_in_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
            start += input[start..].iter().take_while(|byte| !is_in_number(byte)).count();
            end = start + input[start..].iter().take_while(|byte| is_in_number(byte)).count();
            let awkward = NUMBERS[random.usize(..NUMBERS.len())];
            if random.bool() { awkward.into() } else { random.u32(..100).to_string().into() }
        }
        kind => {
            start -= input[..start].iter().rev().take_while(|byte| **byte != b'\n').count();
            let line = input[start..].split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            end = if kind == 8 { start + line.len() } else { start };
            let lines: Vec<_> = donor.split_inclusive(|byte| *byte == b'\n').collect();
            random.choice(lines).unwrap_or_default().into()
        }
    };
    input.splice(start..end, patch);
}

/// `target` says whether the input went all the way. Those that did become starting points themselves.
fn fuzz(seeds: &[impl AsRef<[u8]>], rounds: u64, target: impl Fn(&[u8]) -> bool) {
    let (mut random, minutes) = (Rng::with_seed(setting("FUZZ_SEED").unwrap_or(1)), setting::<f64>("FUZZ_MINUTES"));
    let mut corpus: Vec<Vec<u8>> = seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
    let (began, mut tried, mut accepted) = (Instant::now(), 0, 0);
    while tried < rounds || minutes.is_some_and(|minutes| began.elapsed().as_secs_f64() < minutes * 60.0) {
        // Left to itself, the corpus would fill with whatever is accepted most easily.
        let among = if random.bool() { seeds.len() } else { corpus.len() };
        let mut input = corpus[random.usize(..among)].clone();
        for _ in 0..random.usize(1..4) {
            mutate(&mut input, &corpus[random.usize(..corpus.len())], &mut random);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)));
        tried += 1;
        if outcome.unwrap_or_else(|_| panic!("input {tried} was b\"{}\"", input.escape_ascii())) {
            accepted += 1;
            corpus.extend((input.len() < MAX_INPUT).then_some(input));
            if corpus.len() > MAX_CORPUS {
                corpus.swap_remove(random.usize(seeds.len()..MAX_CORPUS));
            }
        }
    }
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    eprintln!("{name}: {accepted} of {tried} inputs went all the way");
    assert!(accepted > tried / 100 && accepted < tried, "the run proves little");
}
