//! The annotation that asks the scaler to preview a goal on a workload.

use super::{
    scaled_object::{ObjectName, ScaleTarget},
    text::quoted,
    trigger::{Metadata, TriggerRequest},
};

pub const ANNOTATION: &str = "gpu-scaler.dev/preview";
pub const KINDS: [&str; 2] = ["Deployment", "StatefulSet"];
const MAX_LENGTH: usize = 1000;

/// A workload that has the annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotated {
    pub namespace: String,
    pub target: ScaleTarget,
    pub uid: String,
    pub text: String,
}

impl Annotated {
    pub fn new(namespace: String, target: ScaleTarget, uid: String, text: &str) -> Self {
        Self { namespace, target, uid, text: text.chars().take(MAX_LENGTH + 1).collect() }
    }

    /// The scaler follows it as a trigger of `Deployment/chat`, which no ScaledObject can be named.
    pub fn request(&self) -> Result<TriggerRequest, String> {
        let object = ObjectName::new(&self.namespace, format!("{}/{}", self.target.kind, self.target.name));
        Ok(TriggerRequest { object, metadata: parse(&self.text)?.into() })
    }
}

/// The workload, if the name is one that `Annotated::request` makes.
pub fn previewed(object: &ObjectName) -> Option<ScaleTarget> {
    object.name.split_once('/').map(|(kind, name)| ScaleTarget::apps(kind, name))
}

pub fn report_name(namespace: &str, target: &ScaleTarget) -> ObjectName {
    ObjectName::new(namespace, format!("{}.{}.preview", target.name, target.kind.to_lowercase()))
}

/// `ttft=2s, percentile=p99`. A part with no `=` goes on with the list before it.
pub fn parse(text: &str) -> Result<Metadata, String> {
    if text.chars().count() > MAX_LENGTH {
        return Err(format!("it has more than {MAX_LENGTH} characters"));
    }
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in text.split([',', ' ', '\t', '\r', '\n']).filter(|part| !part.is_empty()) {
        match (part.split_once('='), pairs.last_mut()) {
            (Some((key, _)), _) if key.ends_with("FromEnv") => {
                return Err(format!("{} needs KEDA; give the value itself", quoted(key)));
            }
            (Some((key, value)), _) => pairs.push((key.into(), value.into())),
            (None, Some((_, list))) => *list += &format!(",{part}"),
            (None, None) => return Err(format!("{} is not of the form KEY=VALUE, as in ttft=2s", quoted(part))),
        }
    }
    let (count, metadata) = (pairs.len(), Metadata::from_iter(pairs));
    match metadata.keys().any(|key| ["ttft", "itl"].iter().any(|goal| key.eq_ignore_ascii_case(goal))) {
        _ if metadata.len() < count => Err("it has a key twice".into()),
        true => Ok(metadata),
        false => Err("it has no goal; give ttft or itl, as in ttft=2s".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_separated_by_commas_or_spaces() {
        let read =
            |text| parse(text).map(|keys| keys.iter().map(|(key, own)| format!("{key}:{own};")).collect::<String>());
        assert_eq!(read("ttft=2s, itl=50ms\npercentile=p99").unwrap(), "itl:50ms;percentile:p99;ttft:2s;");
        assert_eq!(read("ttft=2s,gatewayModel=a,b").unwrap(), "gatewayModel:a,b;ttft:2s;");
        for (text, cause) in [
            ("ttft: 2s", "KEY=VALUE"),
            ("", "no goal"),
            ("metric=requests", "no goal"),
            ("ttft=2s,ttft=3s", "twice"),
            ("ttftFromEnv=X", "needs KEDA"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
