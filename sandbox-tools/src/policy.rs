//! The hook that decides whether a call runs.

use sandbox_core::{Digest, SessionHandle, async_trait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Effect;

/// A call exactly as it would run: by the tool's present name, with normalised arguments.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool.
    pub tool: String,
    /// Its arguments, under the schema's names and with the schema's types. Secrets are not masked.
    pub arguments: Value,
    /// The most that it can do.
    pub effect: Effect,
    /// Where it would run.
    pub sandbox: SessionHandle,
}

impl ToolCall {
    /// The hash of the tool, the arguments and the sandbox.
    pub fn digest(&self) -> Digest {
        Digest::of(json!([self.sandbox, self.tool, self.arguments]).to_string().as_bytes())
    }
}

/// What a policy says of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "decision", content = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// It runs.
    Allow,
    /// It does not run, even with an approval. The model is told this reason.
    Deny(String),
    /// It runs only with an [`Approval`](crate::Approval). This reason is for whoever is asked.
    Ask(String),
}

/// Decides on every call before it runs. Any `Fn(&ToolCall) -> Decision` is one.
///
/// ```
/// use sandbox_tools::{Decision, Effect, ToolCall, ToolsetBuilder};
///
/// fn careful(builder: ToolsetBuilder) -> ToolsetBuilder {
///     builder.policy(|call: &ToolCall| match call.effect {
///         Effect::Read => Decision::Allow,
///         _ => Decision::Ask("it may change files".into()),
///     })
/// }
/// ```
#[async_trait]
pub trait ToolPolicy: Send + Sync {
    /// The decision. It may take its time, to ask a person or another model.
    async fn decide(&self, call: &ToolCall) -> Decision;
}

#[async_trait]
impl<F: Fn(&ToolCall) -> Decision + Send + Sync> ToolPolicy for F {
    async fn decide(&self, call: &ToolCall) -> Decision {
        self(call)
    }
}
