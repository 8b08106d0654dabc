//! `forward`.

use std::num::NonZeroU16;

use sandbox_core::prelude::*;

use super::Target;
use crate::context::Context;
use crate::failure::Outcome;
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// The TCP port on the sandbox's loopback
    port: NonZeroU16,
    /// The port to listen on at 127.0.0.1; by default a free one
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

pub(super) async fn run(args: Args, context: &Context) -> Outcome {
    let session = context.attach(&args.target.handle).await?;
    let forward = session.forward_port(args.port.get(), args.local).await?;
    print::made(context.json, "address", forward.address())?;
    print::note(format_args!("forwarding to port {} until Ctrl-C", args.port));
    Err(forward.closed().await.into())
}
