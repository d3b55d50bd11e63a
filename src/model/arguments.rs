//! What a container's command line says about its server. A flag may also be in a script or a file, so one that is
//! not found here is not known to be missing.

use std::num::NonZeroU32;

/// vLLM's and SGLang's.
const BATCH_LIMIT_FLAGS: [&str; 2] = ["--max-num-seqs", "--max-running-requests"];

/// The words, with those inside an argument of `sh -c`.
pub struct Arguments<'a>(Vec<&'a str>);

impl<'a> Arguments<'a> {
    pub fn of(command: &'a [String], args: &'a [String]) -> Self {
        let lines = command.iter().chain(args).flat_map(|text| text.lines());
        let code = lines.filter(|line| !line.trim_start().starts_with('#'));
        let words = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "=\"'\\;".contains(c)));
        Self(words.filter(|word| !word.is_empty()).collect())
    }

    pub fn words(&self) -> &[&'a str] {
        &self.0
    }

    /// Whether these words follow each other. A path before one does not matter.
    pub fn has_command(&self, command: &[&str]) -> bool {
        let is_word = |(word, own): (&&str, &&str)| word.rsplit('/').next() == Some(*own);
        self.0.windows(command.len()).any(|words| words.iter().zip(command).all(is_word))
    }

    /// The word after the flag's last use. Python's servers take `_` for `-` too.
    pub fn value(&self, flag: &str) -> Option<&'a str> {
        let is_flag = |word: &str| word.len() == flag.len() && word.replace('_', "-") == flag;
        self.0.windows(2).rfind(|pair| is_flag(pair[0])).map(|pair| pair[1])
    }

    pub fn batch_limit(&self) -> Option<NonZeroU32> {
        BATCH_LIMIT_FLAGS.iter().find_map(|flag| self.value(flag)?.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch_limit(args: &[&str]) -> Option<u32> {
        let args: Vec<String> = args.iter().map(ToString::to_string).collect();
        Arguments::of(&[], &args).batch_limit().map(NonZeroU32::get)
    }

    #[test]
    fn a_batch_limit_is_read_however_it_is_written() {
        assert_eq!(batch_limit(&["serve", "--max-num-seqs", "32"]), Some(32));
        assert_eq!(batch_limit(&["--max_num_seqs=8", "--max-num-seqs=64"]), Some(64));
        assert_eq!(
            batch_limit(&["-c", "exec python -m sglang.launch_server \\\n --max-running-requests \\\n '48'"]),
            Some(48)
        );
    }

    #[test]
    fn a_batch_limit_in_a_variable_or_a_comment_is_not_known() {
        assert_eq!(batch_limit(&["--max-num-seqs", "$(SEQS)"]), None);
        assert_eq!(batch_limit(&["-c", "# --max-num-seqs 4\nvllm serve"]), None);
    }
}
