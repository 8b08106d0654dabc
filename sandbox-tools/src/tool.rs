//! What a tool is.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use sandbox_core::{ErrorKind, Result, SandboxError, SandboxSession, async_trait};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::mask::Mask;
use crate::{ToolOutput, schema_for};

/// The most that a call can do to the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// It changes nothing.
    Read,
    /// It changes files, and runs nothing.
    Write,
    /// It runs programs, or steers them.
    Execute,
}

/// Something that a model can call. [`tool_fn`] makes one from a function.
#[async_trait]
pub trait Tool: Send + Sync {
    /// Its name: 1 to 64 ASCII letters, digits, `_` and `-`.
    fn name(&self) -> &str;

    /// What a model needs to know to use it.
    fn description(&self) -> String;

    /// The JSON Schema of its arguments, which are an object. See [`schema_for`].
    fn schema(&self) -> Value;

    /// The most that any call of it can do.
    fn effect(&self) -> Effect;

    /// The most that a call with these arguments can do.
    fn effect_of(&self, _arguments: &Value) -> Effect {
        self.effect()
    }

    /// Runs it, with arguments that were normalised against its schema. Dropping the future cancels
    /// the call.
    ///
    /// An error that a model can fix, such as `NotFound` or `InvalidInput`, reaches the model as a
    /// result, so `?` does the right thing.
    async fn call(&self, arguments: Value, context: ToolContext) -> Result<ToolOutput>;

    /// Ends what it keeps in the sandbox for its own use. It may be called again afterwards.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// What a call can reach.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) session: Arc<dyn SandboxSession>,
    pub(crate) mask: Mask,
    pub(crate) renames: Renames,
}

impl ToolContext {
    /// The toolset's sandbox.
    pub fn session(&self) -> &Arc<dyn SandboxSession> {
        &self.session
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").finish_non_exhaustive()
    }
}

impl fmt::Debug for dyn Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.name()).finish()
    }
}

/// The names that the model knows tools by, where those are not their own.
#[derive(Clone, Default)]
pub(crate) struct Renames(pub(crate) Arc<BTreeMap<String, String>>);

impl Renames {
    pub(crate) fn of<'a>(&'a self, own: &'a str) -> &'a str {
        self.0.get(own).map_or(own, String::as_str)
    }
}

/// A tool from a function, whose schema comes from its argument's type and doc comments.
///
/// ```
/// use sandbox_core::prelude::*;
/// use sandbox_tools::{Effect, ToolOutput, tool_fn};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Size {
///     /// The file to measure.
///     path: String,
/// }
///
/// let size = tool_fn("Size", "Gives a file's size.", Effect::Read, |it: Size, context| async move {
///     let size = context.session().metadata(it.path).await?.size;
///     Ok(ToolOutput::new(format!("{size} bytes")))
/// });
/// ```
pub fn tool_fn<A, F, R>(
    name: impl Into<String>,
    description: impl Into<String>,
    effect: Effect,
    function: F,
) -> Arc<dyn Tool>
where
    A: DeserializeOwned + JsonSchema + 'static,
    F: Fn(A, ToolContext) -> R + Send + Sync + 'static,
    R: Future<Output = Result<ToolOutput>> + Send,
{
    let description = description.into();
    described(name.into(), move || description.clone(), effect, function)
}

/// As [`tool_fn`], for a description that changes once the sandbox has started.
pub(crate) fn described<A, F, R>(
    name: String,
    description: impl Fn() -> String + Send + Sync + 'static,
    effect: Effect,
    function: F,
) -> Arc<dyn Tool>
where
    A: DeserializeOwned + JsonSchema + 'static,
    F: Fn(A, ToolContext) -> R + Send + Sync + 'static,
    R: Future<Output = Result<ToolOutput>> + Send,
{
    let description = Box::new(description);
    Arc::new(Function { name, description, effect, function, arguments: PhantomData })
}

struct Function<A, F> {
    name: String,
    description: Box<dyn Fn() -> String + Send + Sync>,
    effect: Effect,
    function: F,
    arguments: PhantomData<fn(A)>,
}

#[async_trait]
impl<A, F, R> Tool for Function<A, F>
where
    A: DeserializeOwned + JsonSchema,
    F: Fn(A, ToolContext) -> R + Send + Sync,
    R: Future<Output = Result<ToolOutput>> + Send,
{
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> String {
        (self.description)()
    }

    fn schema(&self) -> Value {
        schema_for::<A>()
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    async fn call(&self, arguments: Value, context: ToolContext) -> Result<ToolOutput> {
        let call = (self.function)(typed(arguments)?, context);
        call.await
    }
}

pub(crate) fn typed<A: DeserializeOwned>(arguments: Value) -> Result<A> {
    serde_json::from_value(arguments).map_err(|error| invalid(format!("bad arguments: {error}")))
}

pub(crate) fn invalid(message: impl Into<String>) -> SandboxError {
    SandboxError::new(ErrorKind::InvalidInput, message)
}
