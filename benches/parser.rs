//! The metrics parser's speed. Its source is compiled in, since the library keeps it private.

#[allow(dead_code)]
#[path = "../src/core/engines/exposition.rs"]
mod exposition;
mod support;
#[allow(dead_code)]
#[path = "../src/core/engines/table.rs"]
mod table;

use divan::{Bencher, counter::BytesCount};

fn main() {
    divan::main();
}

#[divan::bench(sample_count = 2000)]
fn a_vllm_page_in_chunks_of_16_kib(bencher: Bencher<'_, '_>) {
    let (page, names) = (support::vllm_page(3), exposition::Names::new(table::all_names()));
    bencher.counter(BytesCount::of_str(&page)).bench(|| {
        let mut parser = exposition::Parser::new(&names);
        let fed = page.as_bytes().chunks(16 << 10).try_for_each(|chunk| parser.feed(chunk));
        assert_eq!(fed.and_then(|()| parser.finish()).map(|samples| samples.len()), Ok(8));
    });
}
