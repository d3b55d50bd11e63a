//! Which trigger suits which engine. Errors and `doctor` read this table, and tests hold the chart's notes and the manual to it.

use super::arguments::Arguments;

#[derive(Debug, PartialEq, Eq)]
pub struct Recommendation {
    /// As the manual and the chart's notes name it.
    pub workload: &'static str,
    pub programs: &'static [Program],
    /// The entry that says what to scale on.
    pub signal: &'static str,
    /// A `targetValue` to start from, and what it should come to.
    pub target: Option<(u32, &'static str)>,
}

/// An inference server, and how a container gives it away.
#[derive(Debug, PartialEq, Eq)]
pub struct Program {
    /// The names of its rows in `ENGINES` begin with this. One that has no metrics page has no row.
    pub name: &'static str,
    commands: &'static [&'static [&'static str]],
    /// A part of the name of an image that runs nothing else.
    image: Option<&'static str>,
    /// Without this flag it has no metrics page.
    pub metrics_flag: Option<&'static str>,
}

const fn program(
    name: &'static str,
    commands: &'static [&'static [&'static str]],
    image: Option<&'static str>,
) -> Program {
    Program { name, commands, image, metrics_flag: None }
}

/// Of several programs in one pod, the first here counts.
pub static RECOMMENDATIONS: [Recommendation; 5] = [
    Recommendation {
        workload: "vLLM or SGLang",
        programs: &[
            program("vLLM", &[&["vllm", "serve"], &["vllm.entrypoints.openai.api_server"]], Some("vllm-openai")),
            Program {
                metrics_flag: Some("--enable-metrics"),
                ..program("SGLang", &[&["sglang.launch_server"], &["sglang", "serve"]], None)
            },
        ],
        signal: "ttft: 2s",
        target: None,
    },
    Recommendation {
        workload: "TGI, NIM, llama.cpp, trtllm-serve or Ray Serve LLM",
        programs: &[
            program("TGI", &[&["text-generation-launcher"]], Some("text-generation-inference")),
            // Its images and Ray's do not tell which engine is inside.
            program("NIM", &[], None),
            Program {
                metrics_flag: Some("--metrics"),
                ..program("llama.cpp", &[&["llama-server"]], Some("llama.cpp"))
            },
            program("trtllm-serve", &[&["trtllm-serve"]], None),
            program("Ray Serve LLM", &[], None),
        ],
        signal: "metric: requests",
        target: Some((24, "70% of the requests in flight at which one replica gets too slow")),
    },
    Recommendation {
        workload: "Triton or text-embeddings-inference",
        programs: &[
            program("Triton", &[&["tritonserver"]], Some("tritonserver")),
            program("text-embeddings-inference", &[&["text-embeddings-router"]], Some("text-embeddings-inference")),
        ],
        signal: "metric: request_rate",
        target: Some((40, "70% of the requests a second at which one replica gets too slow")),
    },
    Recommendation {
        workload: "Ollama, or a vision or speech model",
        programs: &[program("Ollama", &[&["ollama", "serve"]], Some("ollama/ollama"))],
        signal: "metric: gpu_utilization",
        target: None,
    },
    Recommendation { workload: "Video", programs: &[], signal: "metric: gpu_encoder", target: None },
];

impl Recommendation {
    /// `engine` is a program's name, or that of a row in `ENGINES`.
    pub fn for_engine(engine: &str) -> Option<&'static Self> {
        RECOMMENDATIONS.iter().find(|row| row.programs.iter().any(|program| program.is(engine)))
    }

    /// What to do about a trigger that does not work on that engine.
    pub fn fix_for(engine: &str) -> String {
        match Self::for_engine(engine) {
            Some(Self { signal, target: Some((target, rule)), .. }) => {
                format!("use {signal} with targetValue: \"{target}\" instead, and adjust that to {rule}")
            }
            Some(Self { signal, .. }) => format!("use {signal} instead, with no targetValue"),
            None => "choose another trigger from the table in docs/README.md".into(),
        }
    }

    /// The same for a trigger that reads GPUs. Their utilization suits a server that is not known.
    pub fn for_gpu_trigger(engine: Option<&str>) -> String {
        engine.map_or("use metric: gpu_utilization instead, with no targetValue".into(), Self::fix_for)
    }
}

impl Program {
    pub fn is(&self, engine: &str) -> bool {
        engine.starts_with(self.name)
    }

    /// Each container is its image, its `command` and its `args`. The result has the position of the one that runs it.
    pub fn among<'a>(
        containers: impl Iterator<Item = (&'a str, &'a [String], &'a [String])>,
    ) -> Option<(usize, &'static Self)> {
        let programs = || RECOMMENDATIONS.iter().flat_map(|row| row.programs).enumerate();
        let found = containers.enumerate().filter_map(|(position, (image, command, args))| {
            let arguments = Arguments::of(command, args);
            let is_named = |own: &Self| own.commands.iter().any(|words| arguments.has_command(words));
            let is_entrypoint = |own: &Self| command.is_empty() && own.image.is_some_and(|part| image.contains(part));
            let (rank, program) =
                programs().find(|(_, own)| is_named(own)).or_else(|| programs().find(|(_, own)| is_entrypoint(own)))?;
            Some((rank, position, program))
        });
        found.min_by_key(|(rank, ..)| *rank).map(|(_, position, program)| (position, program))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_and_the_charts_notes_have_every_row() {
        for path in ["docs/README.md", "deploy/helm/gpu-scaler/templates/NOTES.txt"] {
            let text = std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            for Recommendation { workload, signal, .. } in &RECOMMENDATIONS {
                let row = text.lines().find(|line| line.trim_start_matches(['|', ' ']).starts_with(workload));
                let has_signal = row.is_some_and(|row| row.contains(&format!("{signal}`")) || row.ends_with(signal));
                assert!(has_signal, "{path} needs a row that begins with {workload:?}, and has {signal:?}");
            }
        }
    }

    #[test]
    fn a_command_counts_before_an_image_and_an_llm_server_before_its_helper() {
        let found = |containers: &[(&str, &str)]| {
            let commands: Vec<Vec<String>> =
                containers.iter().map(|(_, command)| command.split_whitespace().map(Into::into).collect()).collect();
            let each = containers.iter().zip(&commands).map(|((image, _), command)| (*image, &command[..], &[][..]));
            Program::among(each).map(|(position, program)| (position, program.name))
        };
        assert_eq!(found(&[("tritonserver:25.01-vllm-python-py3", "")]), Some((0, "Triton")));
        assert_eq!(found(&[("tritonserver:25.01-vllm-python-py3", "/usr/bin/vllm serve m")]), Some((0, "vLLM")));
        assert_eq!(found(&[("tritonserver:25.01-py3", "/start.sh")]), None);
        assert_eq!(found(&[("text-embeddings-inference", ""), ("vllm/vllm-openai", "")]), Some((1, "vLLM")));
        assert_eq!(found(&[("ollama/ollama:0.5", "")]), Some((0, "Ollama")));
    }
}
