//! `network = "none"`: one deny-all NetworkPolicy, which selects pods by a label.

use sandbox_core::{ErrorKind, Result, SandboxError};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, NETWORK_POLICIES};
use crate::labels;

const POLICY: &str = "sandbox-no-network";

fn deny_all() -> Value {
    json!({
        "podSelector": { "matchLabels": { labels::NETWORK: "none" } },
        "policyTypes": ["Ingress", "Egress"],
    })
}

/// Makes sure that a pod with `pod_labels` is cut off from its first moment.
///
/// Policies add up, so another one that allows this pod any traffic would undo ours.
pub(crate) async fn cut_off(api: &Api, pod_labels: &Value) -> Result<()> {
    let policies: Vec<Value> = api.list(NETWORK_POLICIES, "").await?;
    if let Some(open) = policies.iter().find(|policy| allows(&policy["spec"], pod_labels)) {
        let message = format!(
            "the NetworkPolicy {} would allow traffic that network = \"none\" forbids",
            open["metadata"]["name"]
        );
        return Err(SandboxError::new(ErrorKind::Unsupported, message).with_hint(format!(
            "make its podSelector leave out {}=none, or use another Kubernetes namespace",
            labels::NETWORK
        )));
    }
    match policies.iter().find(|policy| policy["metadata"]["name"] == POLICY) {
        Some(policy) if policy["spec"] == deny_all() => Ok(()),
        Some(_) => {
            let message = format!("the NetworkPolicy {POLICY} has been changed");
            Err(SandboxError::new(ErrorKind::Conflict, message).with_hint("delete it"))
        }
        None => {
            let policy = json!({
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": { "name": POLICY },
                "spec": deny_all(),
            });
            api.create::<IgnoredAny>(NETWORK_POLICIES, &policy).await.map(drop)
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn allows(policy: &Value, labels: &Value) -> bool {
    let has_rules = ["ingress", "egress"].iter().any(|way| !items(&policy[way]).is_empty());
    has_rules && selects(&policy["podSelector"], labels)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].as_str().unwrap_or_default()];
        match expression["operator"].as_str() {
            Some("In") => items(&expression["values"]).contains(value),
            Some("NotIn") => !items(&expression["values"]).contains(value),
            Some("Exists") => !value.is_null(),
            Some("DoesNotExist") => value.is_null(),
            _ => true,
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_policy_that_selects_the_pod_and_has_rules_lets_traffic_through() {
        let pod = json!({ labels::NETWORK: "none", "team": "a" });
        let open = |selector| allows(&json!({ "podSelector": selector, "egress": [{}] }), &pod);
        let by = |operator, key| json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": ["a"] }] });
        assert!(!allows(&deny_all(), &pod));
        assert!(open(json!({})) && open(json!({ "matchLabels": { "team": "a" } })));
        assert!(!open(json!({ "matchLabels": { "team": "b" } })));
        assert!(open(by("In", "team")) && open(by("NotIn", "other")) && open(by("Exists", "team")));
        assert!(!open(by("NotIn", "team")) && !open(by("DoesNotExist", labels::NETWORK)));
    }
}
