//! What a call gives back.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox_core::{Bytes, SandboxError};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::ApprovalRequest;

/// A call's result, for the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolOutput {
    /// All that the model needs to read.
    pub text: String,
    /// Images to show it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The same facts for programs, such as an exit code; or null.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// Whether the call failed in a way that the model can act on.
    pub is_error: bool,
    /// Set if the call did not run because the policy asks for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_request: Option<ApprovalRequest>,
}

impl ToolOutput {
    /// A success.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A failure, whose text says how to fix the call.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::new(text) }
    }

    /// Sets [`data`](Self::data).
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    /// Adds an image.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Words an error for a model, which knows nothing of the library's calls or of manifests.
    pub(crate) fn of_mistake(error: &SandboxError) -> Self {
        let subject = error.subject().map(|subject| format!("{subject}: ")).unwrap_or_default();
        let hint = match error.kind() {
            sandbox_core::ErrorKind::OutsideWorkspace => Some("use a path inside the workspace"),
            _ => error.hint(),
        };
        let hint = hint.map(|hint| format!("\nHint: {hint}")).unwrap_or_default();
        Self::error(format!("Error: {subject}{}{hint}", error.message()))
            .with_data(json!({ "error": error.kind() }))
    }
}

/// An image. In JSON its bytes are base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Image {
    /// Its type, such as `image/png`.
    pub media_type: String,
    /// The encoded image.
    #[serde(rename = "data", serialize_with = "as_base64")]
    pub bytes: Bytes,
}

impl Image {
    /// Pairs bytes with their type.
    pub fn new(media_type: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        Self { media_type: media_type.into(), bytes: bytes.into() }
    }

    /// Its bytes as providers take them.
    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }
}

fn as_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}
