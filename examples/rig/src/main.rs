//! A rig agent fixes a script in a sandbox.
//!
//! `cargo run` uses the in-memory backend and a local stand-in for the model's endpoint.
//! `OPENAI_API_KEY=… cargo run --features real -- MODEL` uses Docker and that model.

mod stand_in;

use rig::AgentBuilder;
use rig::message::{ImageMediaType, MimeType, ToolName, ToolResultContent};
use rig::providers::openai::{OpenAI, OpenAIConfig};
use rig::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use sandbox_core::prelude::*;
use sandbox_local_fake::FakeClient;
use sandbox_tools::{ToolDefinition, Toolset};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// All that it takes to give rig one of a toolset's tools.
fn for_rig(toolset: &Toolset, definition: ToolDefinition) -> Result<DynamicTool> {
    let ToolDefinition { name, description, schema, .. } = definition;
    let toolset = toolset.clone();
    Ok(DynamicTool::new(ToolName::new(&name)?, description, schema, move |arguments| {
        let (toolset, name) = (toolset.clone(), name.clone());
        Box::pin(async move {
            println!("> {name} {arguments}");
            // The model's own mistakes are `Ok`, with text that says how to fix them.
            let output =
                toolset.call(&name, arguments).await.map_err(ToolExecutionError::from_error)?;
            println!("{}", output.text.trim_end());
            let images = output.images.iter().map(|image| {
                let media_type = ImageMediaType::from_mime_type(&image.media_type);
                ToolResultContent::image_base64(image.base64(), media_type, None)
            });
            ToolOutput::content(
                [ToolResultContent::text(&output.text)].into_iter().chain(images).collect(),
            )
        })
    }))
}

async fn fix_the_script(client: &dyn SandboxClient, provider: OpenAI, model: &str) -> Result {
    let sandbox = client.sandbox(&Manifest::builder().file("sum.sh", "echo $((2 - 3))\n").build()?);
    let toolset = Toolset::standard(&sandbox)?;
    toolset.prepare().await?;
    let tools = toolset.definitions().into_iter().map(|definition| for_rig(&toolset, definition));
    let agent = AgentBuilder::new(provider.chat(model))
        .default_max_turns(20)
        .dynamic_tools(tools.collect::<Result<_>>()?)
        .build();

    let answer = agent.prompt("sum.sh should print the sum of 2 and 3. Fix it, and check.").await?;
    println!("{}", answer.output());
    assert_eq!(sandbox.exec_command("sh sum.sh", None).await?.checked_text()?, "5\n");
    Ok(sandbox.close().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    match std::env::args().nth(1) {
        #[cfg(feature = "docker")]
        Some(model) => {
            let docker = sandbox_docker::DockerClient::connect().await?;
            fix_the_script(&docker, OpenAI::from_env()?, &model).await
        }
        #[cfg(not(feature = "docker"))]
        Some(_) => Err("a real model needs `--features real`".into()),
        None => {
            let provider =
                OpenAIConfig::new("unused").with_base_url(stand_in::start().await?).client();
            fix_the_script(&FakeClient::new(), provider, "stand-in").await
        }
    }
}
