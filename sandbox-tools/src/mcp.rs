//! The Model Context Protocol, both ways round: a [`Server`] offers a toolset to any MCP host, and
//! [`connect`] takes the tools of an MCP server that runs inside the sandbox.

mod client;
mod server;

pub use client::connect;
pub use server::Server;
