//! A few keys with values, in one allocation. A map for each of 150,000 pods would take a kilobyte.

use std::sync::Arc;

/// Kubernetes allows neither separator in a label or a name. Clones share their text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairs(Arc<str>);

impl Pairs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator('\n').filter_map(|pair| pair.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split_terminator('\n').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::with_capacity(512);
        pairs.into_iter().for_each(|(key, value)| text.extend([key.as_ref(), "=", value.as_ref(), "\n"]));
        Self(text.as_str().into())
    }
}
