//! Lets commands nest deeply on a test's small stack.

use std::future::poll_fn;

use futures::future::BoxFuture;

/// More than one level of nesting takes, even in a debug build.
const RED_ZONE: usize = 256 << 10;

/// Calls `work`, on a new stretch of stack if this one is nearly used up.
pub(crate) fn grown<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RED_ZONE, 4 << 20, work)
}

/// Boxes one level of an async recursion, and polls it as [`grown`] calls.
pub(crate) fn with_room<'a, T: 'a>(
    future: impl Future<Output = T> + Send + 'a,
) -> BoxFuture<'a, T> {
    let mut future = Box::pin(future);
    Box::pin(poll_fn(move |cx| grown(|| future.as_mut().poll(cx))))
}
