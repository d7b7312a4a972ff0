//! Fetches a URL twice. The second request goes as early data.
//!
//! ```sh
//! cargo run --example client -- target/certs/ca.pem https://localhost:4433/
//! ```

use quic_hqrt::{Logs, Trust, http3};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, ca, url] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: client CA_FILE URL".into());
    };
    let client = http3::Client::builder()
        .trust(Trust::from_pem_file(ca)?)
        .quic(|quic| quic.logs(Logs::from_env()))
        .build()?;

    for _ in 0..2 {
        let response = client.get(url).await?;
        println!("{}: {}", response.status(), response.handshake());
        print!("{}", response.text().await?);
        // Keeps the new ticket and ends the connection. Otherwise the next request would reuse it.
        client.close().await;
    }
    Ok(())
}
