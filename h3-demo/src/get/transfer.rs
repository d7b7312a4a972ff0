//! One URL: the request, the response, and what was measured.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use quic_hqrt::http3::{Client, Response};
use quic_hqrt::{EarlyData, Handshake};
use serde_json::{Map, Value, json};
use url::{Position, Url};

use super::Options;
use super::failure::{Code, Failure};
use super::output::Output;
use crate::terminal::report;

pub(super) struct Transfer<'a> {
    options: &'a Options,
    url: &'a str,
    file: Option<&'a PathBuf>,
    start: Instant,
    answer: Option<Answer>,
    downloaded: u64,
    total: Duration,
}

struct Answer {
    status: StatusCode,
    content_type: Option<String>,
    handshake: Handshake,
    server: SocketAddr,
    /// From the start to the handshake's end; zero on a connection that was already there.
    connected: Duration,
    first_byte: Duration,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(options: &'a Options, url: &'a str, file: Option<&'a PathBuf>) -> Self {
        Self {
            options,
            url,
            file,
            start: Instant::now(),
            answer: None,
            downloaded: 0,
            total: Duration::ZERO,
        }
    }

    pub(super) async fn run(
        &mut self,
        client: &Client,
        body: Option<Bytes>,
    ) -> Result<(), Failure> {
        let limit = self.options.max_time.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        let result = tokio::time::timeout(limit, self.fetch(client, body)).await;
        self.total = self.start.elapsed();
        result.unwrap_or_else(|_| {
            let (seconds, bytes) = (limit.as_secs_f64(), self.downloaded);
            Err(Code::Timeout.because()(format!(
                "timed out after {seconds} s, with {bytes} bytes received"
            )))
        })
    }

    async fn fetch(&mut self, client: &Client, body: Option<Bytes>) -> Result<(), Failure> {
        let url = parse_url(self.url)?;
        let request = self.request(&url, body)?;
        if self.options.verbose {
            let target = &url[Position::BeforePath..Position::AfterQuery];
            show_head('>', &format!("{} {target} HTTP/3", request.method()), request.headers());
        }
        let peer = &url[Position::BeforeHost..Position::AfterPort];
        let mut response =
            client.send(request).await.map_err(|error| Failure::before_response(&error, peer))?;
        self.note_answer(&response);
        if self.options.fail && response.status().as_u16() >= 400 {
            return Err(Code::HttpStatus.because()(format!(
                "the server answered {}",
                response.status()
            )));
        }

        let mut output = Output::open(self.file.map(PathBuf::as_path))?;
        if self.options.include || self.options.head {
            output.write(&head_as_text(&response))?;
        }
        while let Some(piece) =
            response.chunk().await.map_err(|error| Failure::in_body(&error, self.downloaded))?
        {
            self.downloaded += piece.len() as u64;
            output.write(&piece)?;
        }
        Ok(())
    }

    fn request(&self, url: &Url, body: Option<Bytes>) -> Result<Request<Bytes>, Failure> {
        let options = self.options;
        let implied = if options.head {
            Method::HEAD
        } else if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let mut headers = HeaderMap::new();
        headers.extend(
            (!options.user_agent.is_empty()).then(|| (USER_AGENT, options.user_agent.clone())),
        );
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        if body.is_some() {
            headers.insert(
                CONTENT_TYPE,
                HeaderValue::from_static("application/x-www-form-urlencoded"),
            );
        }
        for (name, _) in &options.header {
            headers.remove(name);
        }
        for (name, value) in &options.header {
            if let Some(value) = value {
                headers.append(name, value.clone());
            }
        }

        let request = Request::builder()
            .method(options.request.clone().unwrap_or(implied))
            .uri(&url[..Position::AfterQuery]);
        let mut request = request.body(body.unwrap_or_default()).map_err(Code::BadUrl.because())?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn note_answer(&mut self, response: &Response) {
        let first_byte = self.start.elapsed();
        let (handshake, connection) = (response.handshake(), response.connection());
        let established = connection.stats().established_at.filter(|at| *at >= self.start);
        if self.options.verbose {
            let how =
                if established.is_some() { "Connected to" } else { "Reusing the connection to" };
            report(format_args!(
                "* {how} {} with {}",
                connection.remote_address(),
                handshake.cipher_suite
            ));
            report(format_args!("* {handshake}"));
            if handshake.reconnected {
                report(
                    "* The server first answered with classical keys, which was refused; connected again",
                );
            }
            show_head('<', &format!("HTTP/3 {}", response.status().as_u16()), response.headers());
        }
        let mut handshake = handshake.clone();
        if established.is_none() {
            handshake.early_bytes = 0;
        }
        self.answer = Some(Answer {
            status: response.status(),
            content_type: response
                .headers()
                .get(CONTENT_TYPE)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into()),
            handshake,
            server: connection.remote_address(),
            connected: established.map_or(Duration::ZERO, |at| at - self.start),
            first_byte,
        });
    }

    /// What `-w` can print. Every key is there even after a failure.
    pub(super) fn variables(&self, failure: Option<&Failure>) -> Map<String, Value> {
        let answer = self.answer.as_ref();
        let seconds = |time: Option<Duration>| time.unwrap_or_default().as_micros() as f64 / 1e6;
        let status = answer.map_or(0, |answer| answer.status.as_u16());
        // As in curl, the count is negative if the server refused the bytes.
        let early_bytes = answer.map_or(0, |Answer { handshake, .. }| {
            handshake.early_bytes as i64
                * if handshake.early_data == EarlyData::Accepted { 1 } else { -1 }
        });
        let variables = json!({
            "handshake": null, "hqrt": null, "group": null, "ticket_origin": null,
            "early_data": null, "early_data_reason": null,
            "url": self.url,
            "url_effective": parse_url(self.url).map_or(self.url.into(), String::from),
            "http_code": status,
            "response_code": status,
            "http_version": if answer.is_some() { "3" } else { "0" },
            "content_type": answer.and_then(|answer| answer.content_type.as_ref()),
            "remote_ip": answer.map(|answer| answer.server.ip().to_string()),
            "remote_port": answer.map(|answer| answer.server.port()),
            "num_connects": u8::from(answer.is_some_and(|answer| !answer.connected.is_zero())),
            "size_download": self.downloaded,
            "speed_download": (self.downloaded as f64 / self.total.as_secs_f64().max(1e-6)) as u64,
            "time_appconnect": seconds(answer.map(|answer| answer.connected)),
            "time_starttransfer": seconds(answer.map(|answer| answer.first_byte)),
            "time_total": seconds(Some(self.total)),
            "tls_earlydata": early_bytes,
            "exitcode": failure.map_or(0, |failure| failure.code as u8),
            "errormsg": failure.map(|failure| &failure.message),
        });
        let objects = [Some(variables), answer.map(|answer| json!(answer.handshake))];
        objects
            .into_iter()
            .flatten()
            .filter_map(|object| object.as_object().cloned())
            .flatten()
            .collect()
    }
}

fn parse_url(text: &str) -> Result<Url, Failure> {
    let bad = |problem: &dyn std::fmt::Display| {
        Code::BadUrl.because()(format!("bad URL {text:?}: {problem}"))
    };
    let url =
        Url::parse(&if text.contains("://") { text.into() } else { format!("https://{text}") });
    let url = url.map_err(|error| bad(&error))?;
    if url.scheme() != "https" {
        return Err(bad(&"HTTP/3 needs https://"));
    }
    Ok(url)
}

fn head_as_text(response: &Response) -> Vec<u8> {
    let mut text = format!("HTTP/3 {} \r\n", response.status().as_u16()).into_bytes();
    for (name, value) in response.headers() {
        text.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    text
}

fn show_head(marker: char, first_line: &str, headers: &HeaderMap) {
    report(format_args!("{marker} {first_line}"));
    for (name, value) in headers {
        let is_credential = [AUTHORIZATION, COOKIE].contains(name);
        let value = if is_credential {
            "(hidden)".into()
        } else {
            String::from_utf8_lossy(value.as_bytes())
        };
        report(format_args!("{marker} {name}: {value}"));
    }
    report(marker);
}
