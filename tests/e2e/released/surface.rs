//! A list of things that users can rely on, and its comparison with the released list.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
};

use super::released_file;
use crate::manifests::in_project;

const SEPARATOR: &str = " | ";

/// Items, such as flags, each with its properties, such as a default. In a file, a line is `item | property | …`.
#[derive(Default)]
pub struct Surface(pub BTreeMap<String, BTreeSet<String>>);

impl Surface {
    pub fn released(file: &str) -> Self {
        let mut surface = Self::default();
        for line in released_file(file).lines() {
            let mut parts = line.split(SEPARATOR).map(String::from);
            surface.add(parts.next().unwrap(), parts);
        }
        surface
    }

    pub fn add(&mut self, item: String, properties: impl IntoIterator<Item = String>) {
        self.0.entry(item).or_default().extend(properties);
    }

    /// Fails with whatever the released file has and `self` lacks.
    pub fn keeps(&self, file: &str) -> Result<(), Gone> {
        if std::env::var_os("RECORD_RELEASE").is_some() {
            self.add_to_record(file);
        }
        let mut gone = Self::default();
        for (item, released) in Self::released(file).0 {
            match self.0.get(&item) {
                Some(present) if released.is_subset(present) => {}
                Some(present) => gone.add(item, released.difference(present).cloned()),
                None => gone.add(item, released),
            }
        }
        if gone.0.is_empty() { Ok(()) } else { Err(Gone { file: file.into(), surface: gone }) }
    }

    fn add_to_record(&self, file: &str) {
        let mut record = Self::released(file);
        for (item, properties) in &self.0 {
            record.add(item.clone(), properties.iter().cloned());
        }
        fs::write(in_project("tests/released").join(file), record.to_string()).unwrap();
    }
}

impl fmt::Display for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (item, properties) in &self.0 {
            let parts: Vec<&str> = std::iter::once(item).chain(properties).map(String::as_str).collect();
            writeln!(f, "{}", parts.join(SEPARATOR))?;
        }
        Ok(())
    }
}

pub struct Gone {
    file: String,
    surface: Surface,
}

impl fmt::Debug for Gone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this is in tests/released/{}, and is gone:\n{}", self.file, self.surface)
    }
}
