//! What each server does at SIGTERM. A new server is a row here.

#[derive(Debug, PartialEq, Eq)]
pub struct Server {
    pub name: &'static str,
    /// Words that start it. A path before the first does not matter.
    pub commands: &'static [&'static [&'static str]],
    /// A part of the name of an image whose entrypoint it is.
    pub image: Option<&'static str>,
    /// The seconds for which it goes on with its requests by default. `None` for as long as the grace period allows.
    pub default_wait: Option<u32>,
    /// What sets those seconds, with the first version that has the flag.
    pub flag: Option<(&'static str, [u32; 3])>,
    pub variable: Option<&'static str>,
    /// It gets requests from a Service or a gateway, and so needs a readiness probe and a pause before SIGTERM.
    pub is_routed_by_readiness: bool,
}

const BLANK: Server = Server {
    name: "",
    commands: &[],
    image: None,
    default_wait: None,
    flag: None,
    variable: None,
    is_routed_by_readiness: true,
};

pub static SERVERS: [Server; 5] = [
    // It leaves Dynamo's discovery at SIGTERM. What it does after this wait depends on its version and its engine.
    Server {
        name: "Dynamo's worker",
        commands: &[&["dynamo.vllm"], &["dynamo.sglang"], &["dynamo.trtllm"]],
        variable: Some("DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS"),
        is_routed_by_readiness: false,
        ..BLANK
    },
    Server {
        name: "vLLM",
        commands: &[&["vllm", "serve"], &["vllm.entrypoints.openai.api_server"]],
        image: Some("vllm-openai"),
        default_wait: Some(0),
        flag: Some(("--shutdown-timeout", [0, 18, 0])),
        ..BLANK
    },
    Server { name: "SGLang", commands: &[&["sglang.launch_server"], &["sglang", "serve"]], ..BLANK },
    Server {
        name: "Triton",
        commands: &[&["tritonserver"]],
        default_wait: Some(30),
        flag: Some(("--exit-timeout-secs", [0, 0, 0])),
        ..BLANK
    },
    Server {
        name: "TGI",
        commands: &[&["text-generation-launcher"]],
        image: Some("text-generation-inference"),
        default_wait: Some(90),
        flag: Some(("--graceful-termination-timeout", [3, 2, 2])),
        variable: Some("GRACEFUL_TERMINATION_TIMEOUT"),
        ..BLANK
    },
];

impl Server {
    /// The words after those that start it.
    pub fn arguments_in<'a, Word: AsRef<str>>(&self, words: &'a [Word]) -> Option<&'a [Word]> {
        self.commands.iter().find_map(|command| {
            let is_word = |(word, own): (&Word, &&str)| word.as_ref().rsplit('/').next() == Some(*own);
            let start = words.windows(command.len()).position(|words| words.iter().zip(*command).all(is_word))?;
            Some(&words[start + command.len()..])
        })
    }

    pub fn is_entrypoint_of(&self, image: &str) -> bool {
        self.image.is_some_and(|own| image.contains(own))
    }

    /// `None` also where the tag of its own image shows a version without the flag.
    pub fn flag_in(&self, image: &str) -> Option<&'static str> {
        let (flag, since) = self.flag?;
        let tag = image.split('@').next()?.rsplit(':').next()?.trim_start_matches('v');
        let version: Vec<u32> = tag.split(['.', '-']).map_while(|part| part.parse().ok()).take(3).collect();
        (!self.is_entrypoint_of(image) || version.len() < 3 || version[..] >= since[..]).then_some(flag)
    }
}
