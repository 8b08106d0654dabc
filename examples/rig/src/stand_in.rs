//! A Chat Completions endpoint on loopback, whose "model" picks its next call from the last result.

use std::io;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Serves in the background, and gives the base URL.
pub async fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Err(error) = answer(BufReader::new(stream)).await {
                eprintln!("the stand-in failed: {error}");
            }
        }
    });
    Ok(url)
}

async fn answer(mut stream: BufReader<TcpStream>) -> io::Result<()> {
    let (mut line, mut length) = (String::new(), 0);
    while stream.read_line(&mut line).await? > "\r\n".len() {
        if let Some(value) =
            std::mem::take(&mut line).to_lowercase().strip_prefix("content-length:")
        {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    let mut request = vec![0; length];
    stream.read_exact(&mut request).await?;
    let body = completion(&serde_json::from_slice(&request)?).to_string();
    let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    let response = format!("HTTP/1.1 200 OK\r\n{headers}\r\nconnection: close\r\n\r\n{body}");
    stream.write_all(response.as_bytes()).await
}

fn completion(request: &Value) -> Value {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let result = messages
        .last()
        .filter(|last| last["role"] == "tool")
        .map(|last| last["content"].to_string());
    let call = match result {
        // A mistake, to show how one comes back.
        None => Some(("Read", json!({ "path": "sum.s" }))),
        Some(text) if text.contains("did you mean") => Some(("Read", json!({ "path": "sum.sh" }))),
        Some(text) if text.contains("2 - 3") => Some((
            "Edit",
            json!({ "path": "sum.sh", "old_string": "2 - 3", "new_string": "2 + 3" }),
        )),
        Some(text) if text.contains("Replaced") => {
            Some(("Bash", json!({ "command": "sh sum.sh" })))
        }
        Some(_) => None,
    };
    let (reason, message) = match call {
        Some((name, arguments)) => {
            let function = json!({ "name": name, "arguments": arguments.to_string() });
            let id = format!("call_{}", messages.len());
            let calls = json!([{ "id": id, "type": "function", "function": function }]);
            ("tool_calls", json!({ "role": "assistant", "tool_calls": calls }))
        }
        None => ("stop", json!({ "role": "assistant", "content": "The script adds now." })),
    };
    json!({
        "id": "stand-in", "object": "chat.completion", "created": 0, "model": "stand-in",
        "choices": [{ "index": 0, "finish_reason": reason, "message": message }],
        "usage": { "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 },
    })
}
