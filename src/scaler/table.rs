//! The subscriptions, by namespace.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Subscription, limits::NamespaceBudget};
use crate::model::{
    error::{MAX_FORMS_PER_TRIGGER, MAX_TRIGGERS, MAX_TRIGGERS_PER_NAMESPACE, OverLimit},
    scaled_object::written_entries,
    time::Moment,
    trigger::TriggerRequest,
};

#[derive(Default)]
pub struct SubscriptionTable {
    namespaces: HashMap<String, NamespaceSubscriptions>,
    len: usize,
}

#[derive(Default)]
struct NamespaceSubscriptions {
    subscriptions: BTreeMap<TriggerRequest, Arc<Subscription>>,
    budget: Arc<NamespaceBudget>,
}

impl SubscriptionTable {
    pub fn get(&self, request: &TriggerRequest) -> Option<&Arc<Subscription>> {
        self.namespaces.get(&request.object.namespace)?.subscriptions.get(request)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.namespaces.values().flat_map(|namespace| namespace.subscriptions.values())
    }

    pub fn by_namespace(&self) -> Vec<(String, Vec<Arc<Subscription>>)> {
        self.namespaces
            .iter()
            .map(|(name, own)| (name.clone(), own.subscriptions.values().cloned().collect()))
            .collect()
    }

    pub fn is_full(&self, namespace: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(|own| own.subscriptions.len() >= MAX_TRIGGERS_PER_NAMESPACE)
    }

    /// For a trigger that only a caller has sent. Where no object can be read, a caller can name any namespace, so the
    /// whole table has a limit too.
    pub fn insert_called(&mut self, subscription: Subscription, now: Moment) -> Result<Arc<Subscription>, OverLimit> {
        if self.len >= MAX_TRIGGERS {
            return Err(OverLimit::Triggers);
        }
        if self.other_forms_of(&subscription.request) >= MAX_FORMS_PER_TRIGGER {
            return Err(OverLimit::TriggerForms);
        }
        subscription.state.lock().last_call = Some(now);
        self.insert(subscription)
    }

    /// The subscriptions that differ from this request only in what comes from the environment.
    fn other_forms_of(&self, request: &TriggerRequest) -> usize {
        let has_forms = written_entries(&request.metadata).count() < request.metadata.len();
        let Some(namespace) = self.namespaces.get(&request.object.namespace).filter(|_| has_forms) else { return 0 };
        let first = TriggerRequest { object: request.object.clone(), metadata: Arc::default() };
        let requests = namespace.subscriptions.range(first..).map(|(own, _)| own);
        requests
            .take_while(|own| own.object == request.object)
            .filter(|own| *own != request && written_entries(&own.metadata).eq(written_entries(&request.metadata)))
            .count()
    }

    /// If another task was quicker, its subscription stays, unless that one is only a stand-in.
    pub fn insert(&mut self, subscription: Subscription) -> Result<Arc<Subscription>, OverLimit> {
        let request = subscription.request.clone();
        match self.get(&request) {
            Some(known) if !known.is_provisional => return Ok(known.clone()),
            Some(_) => {}
            None if self.is_full(&request.object.namespace) => return Err(OverLimit::NamespaceTriggers),
            None => self.len += 1,
        }
        let namespace = self.namespaces.entry(request.object.namespace.clone()).or_default();
        let subscription = Arc::new(Subscription { budget: namespace.budget.clone(), ..subscription });
        namespace.subscriptions.insert(request, subscription.clone());
        Ok(subscription)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Subscription) -> bool) {
        self.namespaces.retain(|_, namespace| {
            namespace.subscriptions.retain(|_, subscription| keep(subscription));
            !namespace.subscriptions.is_empty()
        });
        self.len = self.namespaces.values().map(|namespace| namespace.subscriptions.len()).sum();
    }
}
