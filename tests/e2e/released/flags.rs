//! Commands, flags, environment variables and defaults, as the help shows them.

use super::surface::Surface;
use crate::{support::process::gpu_scaler, terminal::printed};

/// A flag or an argument starts in this column or before it. Its description goes on further to the right.
const LAST_ENTRY_COLUMN: usize = 6;

fn help(command: &[&str]) -> String {
    // The help would show the value of any variable that is set.
    printed(gpu_scaler(command).arg("-h").env_clear())
}

/// The indented entries of a help text, each joined into one line.
fn entries(help: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        match entries.last_mut() {
            Some(entry) if indent > LAST_ENTRY_COLUMN => *entry += &format!(" {text}"),
            _ => entries.push(text.into()),
        }
    }
    entries
}

/// The `6000` of `[default: 6000]`.
fn note<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("[{label}: "))?;
    Some(rest.split_once(']')?.0)
}

fn possible_values(entry: &str) -> impl Iterator<Item = String> {
    note(entry, "possible values").into_iter().flat_map(|list| list.split(", ")).map(|value| format!("accepts {value}"))
}

/// The long name and the properties of an entry such as `-o, --output <FORM>  The form [env: …] [default: text]`.
fn flag(entry: &str) -> (&str, Vec<String>) {
    let mut properties: Vec<String> = possible_values(entry).collect();
    let mut words = entry.split_whitespace();
    let mut name = words.next().unwrap();
    if let Some(short) = name.strip_suffix(',') {
        properties.push(short.into());
        name = words.next().unwrap();
    }

    let placeholder = words.next().unwrap_or_default();
    let (required, optional) = (placeholder.starts_with('<'), placeholder.starts_with("[<"));
    properties.extend((required || optional).then(|| "with a value".into()));
    properties.extend((!required).then(|| "alone".into()));

    // A default that comes before the variable is part of the description. It may be reworded, unless it is one value.
    if let Some(variable) = note(entry, "env") {
        properties.push(format!("env {}", variable.trim_end_matches('=')));
        let (description, after_variable) = entry.split_once("[env: ").unwrap();
        let described = note(description, "default").filter(|default| !default.contains(' '));
        properties.extend(note(after_variable, "default").or(described).map(|default| format!("default {default}")));
    }
    (name, properties)
}

fn add_command(surface: &mut Surface, command: &str, entries: &[String]) {
    for (name, properties) in entries.iter().filter(|entry| entry.starts_with('-')).map(|entry| flag(entry)) {
        surface.add(format!("{command} {name}"), properties);
    }
    let arguments = entries.iter().filter(|entry| entry.starts_with(['<', '[']));
    for (number, entry) in (1..).zip(arguments) {
        let optional = entry.starts_with('[').then(|| "optional".into());
        surface.add(format!("{command} argument {number}"), possible_values(entry).chain(optional));
    }
}

#[test]
fn every_command_keeps_its_flags_variables_and_defaults() {
    let mut today = Surface::default();
    let overview = entries(&help(&[]));
    add_command(&mut today, "gpu-scaler", &overview);
    let first_words = overview.iter().filter_map(|entry| entry.split(' ').next());
    for command in first_words.filter(|word| !word.starts_with('-') && *word != "help") {
        add_command(&mut today, command, &entries(&help(&[command])));
    }
    today.keeps("flags.txt").unwrap();
}
