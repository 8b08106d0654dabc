//! Approvals: each for one exact call in one sandbox, for a while, once.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use sandbox_core::{Digest, SessionHandle};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

/// A call that waits for a yes. Show it to whoever decides, then give it to
/// [`Toolset::approve`](crate::Toolset::approve).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The tool.
    pub tool: String,
    /// Its normalised arguments, with secrets masked.
    pub arguments: Value,
    /// Where it would run.
    pub sandbox: SessionHandle,
    /// The call's [digest](crate::ToolCall::digest), which is what gets approved.
    pub digest: Digest,
    /// Why the policy asks.
    pub reason: String,
}

/// A token for [`Toolset::call_approved`](crate::Toolset::call_approved). It is good only with the
/// toolset that gave it out, and its copies are spent with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approval(String);

#[derive(Default)]
pub(crate) struct Approvals(Mutex<HashMap<Approval, Grant>>);

pub(crate) struct Grant {
    digest: Digest,
    valid_for: Duration,
    /// The first clock stands still while the host sleeps, and the second can be set back.
    given: (Instant, SystemTime),
}

impl Grant {
    fn has_expired(&self) -> bool {
        self.given.0.elapsed().max(self.given.1.elapsed().unwrap_or_default()) >= self.valid_for
    }
}

impl Approvals {
    pub(crate) fn give(&self, digest: Digest, valid_for: Duration) -> Approval {
        let approval = Approval(uuid::Uuid::new_v4().simple().to_string());
        let mut grants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        grants.retain(|_, grant| !grant.has_expired());
        let given = (Instant::now(), SystemTime::now());
        grants.insert(approval.clone(), Grant { digest, valid_for, given });
        approval
    }

    pub(crate) fn spend(&self, approval: &Approval) -> Spent {
        Spent(self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(approval))
    }
}

/// An approval that has been taken out of use, whatever comes of the attempt.
pub(crate) struct Spent(Option<Grant>);

impl Spent {
    /// Why it does not cover the call with this digest, if it does not.
    pub(crate) fn objection(&self, digest: Digest) -> Option<&'static str> {
        match &self.0 {
            None => Some("the approval was used before, has expired, or is not of this toolset"),
            Some(grant) if grant.has_expired() => Some("the approval has expired"),
            Some(grant) if grant.digest != digest => {
                Some("the approval is for another call or sandbox")
            }
            Some(_) => None,
        }
    }
}
