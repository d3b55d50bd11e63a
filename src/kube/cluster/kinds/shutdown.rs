//! Reads from a pod's containers how it ends.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::LifecycleHandler;
use serde::Deserialize;

use super::pods::{ContainerSpec, requested_gpus};
use crate::model::{
    arguments::Arguments,
    drain::{
        PreStop, Shutdown, WaitSetting,
        servers::{SERVERS, Server},
    },
};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pre_stop: Option<LifecycleHandler>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

/// Of the container with a known server, or else of the first with a GPU.
pub fn read(grace: i64, containers: &[ContainerSpec]) -> Option<Shutdown> {
    let known = containers.iter().enumerate().find_map(|(position, own)| Some((position, server_of(own)?)));
    let with_gpu = || containers.iter().position(|own| requested_gpus(std::slice::from_ref(own)) > 0);
    let (position, server) = (known.map(|known| known.0).or_else(with_gpu).unwrap_or(0), known.map(|known| known.1));
    let container = containers.get(position)?;
    Some(Shutdown {
        grace: seconds(grace),
        pre_stop: container.lifecycle.as_ref().and_then(|own| own.pre_stop.as_ref()).map_or(PreStop::None, pre_stop),
        server,
        server_wait: server.and_then(|server| server_wait(server, container)),
        wait_setting: server.and_then(|server| wait_setting(server, container)),
        shows_arguments: server.is_some_and(|server| is_direct(server, container))
            && Arguments::of(&container.command, &container.args).value("--config").is_none(),
        container_position: position,
        container_name: container.name.as_str().into(),
        has_lifecycle: container.lifecycle.is_some(),
        has_readiness_probe: container.readiness_probe.is_some(),
        command_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one((&container.command, &container.args)),
    })
}

fn seconds(number: i64) -> u32 {
    number.clamp(0, u32::MAX.into()) as u32
}

fn runs_entrypoint(server: &Server, container: &ContainerSpec) -> bool {
    container.command.is_empty() && server.is_entrypoint_of(&container.image)
}

fn server_of(container: &ContainerSpec) -> Option<&'static Server> {
    let arguments = Arguments::of(&container.command, &container.args);
    SERVERS.iter().find(|server| server.arguments_in(arguments.words()).is_some() || runs_entrypoint(server, container))
}

/// Whether the container's lists are the server's own arguments, and no shell's script.
fn is_direct(server: &Server, container: &ContainerSpec) -> bool {
    let items: Vec<_> = container.command.iter().chain(&container.args).collect();
    server.arguments_in(&items).is_some() || runs_entrypoint(server, container)
}

fn pre_stop(hook: &LifecycleHandler) -> PreStop {
    let command = hook.exec.as_ref().and_then(|exec| exec.command.as_deref()).unwrap_or_default();
    let slept = match Arguments::of(command, &[]).words() {
        [sleep, time] | [_, "-c", sleep, time] if sleep.rsplit('/').next() == Some("sleep") => time.parse().ok(),
        _ => hook.sleep.as_ref().map(|sleep| seconds(sleep.seconds)),
    };
    slept.map_or(PreStop::Other, PreStop::Sleep)
}

fn server_wait(server: &Server, container: &ContainerSpec) -> Option<u32> {
    let (default, (flag, _)) = server.default_wait.zip(server.flag)?;
    let arguments = Arguments::of(&container.command, &container.args);
    let variable = container.env.iter().rfind(|own| Some(&*own.name) == server.variable).map(|own| &*own.value);
    if let Some(given) = arguments.value(flag).or(variable) {
        return given.parse().ok();
    }
    let own_words = server.arguments_in(arguments.words()).unwrap_or_default();
    let is_script_unclear =
        arguments.words().contains(&"trap") || own_words.iter().any(|word| word.contains(['$', '`']));
    let may_be_elsewhere = arguments.value("--config").is_some()
        || server.variable.is_some() && container.env_from.is_some()
        || is_script_unclear && !is_direct(server, container);
    (!may_be_elsewhere).then_some(default)
}

fn wait_setting(server: &Server, container: &ContainerSpec) -> Option<WaitSetting> {
    let setting = |operation, path: String, value: String| Some(WaitSetting { operation, path, value });
    let appended = |list: &str, is_empty: bool, item: String| match is_empty {
        true => setting("add", list.into(), format!("[{item}]")),
        false => setting("add", format!("{list}/-"), item),
    };
    let Some(flag) = server.flag_in(&container.image).filter(|_| is_direct(server, container)) else {
        let name = server.variable.filter(|_| server.flag.is_none())?;
        let item = format!(r#"{{"name":"{name}","value":"SECONDS"}}"#);
        return match container.env.iter().rposition(|own| own.name == name) {
            Some(position) => setting("replace", format!("env/{position}"), item),
            None => appended("env", container.env.is_empty(), item),
        };
    };
    let item = format!(r#""{flag}=SECONDS""#);
    for (list, items) in [("args", &container.args), ("command", &container.command)] {
        match items.iter().rposition(|own| own.replace('_', "-").split('=').next() == Some(flag)) {
            Some(at) if items[at].contains('=') => return setting("replace", format!("{list}/{at}"), item),
            Some(at) if at + 1 < items.len() => {
                return setting("replace", format!("{list}/{}", at + 1), r#""SECONDS""#.into());
            }
            _ => {}
        }
    }
    appended("args", container.args.is_empty(), item)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::kube::cluster::kinds::shutdown_of_template;

    #[test]
    fn a_template_gives_the_most_that_a_request_has_left() {
        let (vllm, shell) = (["vllm", "serve", "m"], ["sh", "-c"]);
        let hook = |hook| json!({"command": vllm, "lifecycle": {"preStop": hook}});
        let tgi = "example.com/text-generation-inference:3.3.7";
        for (container, seconds, setting) in [
            (json!({"command": vllm}), 0, Some("args")),
            (json!({"image": "vllm/vllm-openai:v0.36.0", "args": ["m"]}), 0, Some("args/-")),
            (json!({"image": "vllm/vllm-openai:v0.17.1", "args": ["m"]}), 0, None),
            (json!({"command": vllm, "args": ["--shutdown_timeout", "50"]}), 50, Some("args/1")),
            (json!({"command": vllm, "args": ["--shutdown-timeout=500"]}), 200, Some("args/0")),
            (json!({"command": vllm, "args": ["--config", "c.yaml"]}), 200, Some("args/-")),
            (json!({"command": shell, "args": ["cd $HOME; exec /opt/bin/vllm serve m"]}), 0, None),
            (json!({"command": shell, "args": ["exec vllm serve m $FLAGS"]}), 200, None),
            (json!({"image": "vllm/vllm-openai", "command": ["/start.sh"]}), 200, None),
            (hook(json!({"sleep": {"seconds": 15}})), 15, Some("args")),
            (hook(json!({"exec": {"command": ["/bin/sh", "-c", "sleep 20"]}})), 20, Some("args")),
            (hook(json!({"exec": {"command": ["/wait-until-idle"]}})), 200, Some("args")),
            (json!({"command": ["python3", "-m", "sglang.launch_server"]}), 200, None),
            (json!({"args": ["tritonserver"]}), 30, Some("args/-")),
            (json!({"image": tgi}), 90, Some("args")),
            (json!({"image": tgi, "env": [{"name": "GRACEFUL_TERMINATION_TIMEOUT", "value": "7"}]}), 7, Some("args")),
            (json!({"command": ["python3", "-m", "dynamo.vllm"]}), 200, Some("env")),
        ] {
            let spec = json!({"terminationGracePeriodSeconds": 200, "containers": [{"name": "proxy"}, container]});
            let shutdown = shutdown_of_template(&json!({"spec": spec})).unwrap();
            assert_eq!(shutdown.drain_time().as_secs(), seconds, "{container}");
            assert_eq!(shutdown.wait_setting.as_ref().map(|own| &*own.path), setting, "{container}");
        }
    }
}
