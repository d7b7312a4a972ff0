//! One URL: its requests, one for each redirect, and the last response's body.

use std::path::PathBuf;

use bytes::Bytes;
use http_body::Body as _;
use quic_hqrt::http3::{Client, RequestBody, Response};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::download::Download;
use super::failure::{Code, Failure};
use super::measurements::Measurements;
use super::output::{self, Output};
use super::progress::Progress;
use super::request::Hop;
use super::upload::Upload;
use super::{Options, early_data, heads};

/// What all the URLs of a run use.
pub(super) struct Shared {
    pub(super) home: Client,
    /// For a redirect to another origin, which must not get the client's certificate.
    pub(super) elsewhere: Client,
    pub(super) form: Option<Bytes>,
    /// For `-D`.
    pub(super) heads: Option<Output>,
}

pub(super) struct Transfer<'a> {
    options: &'a Options,
    shared: &'a mut Shared,
    measurements: &'a mut Measurements,
    progress: Progress,
    path: Option<PathBuf>,
    output: Option<Output>,
    upload: Option<Upload>,
}

impl Shared {
    pub(super) async fn close(self, options: &Options) {
        let keeps_tickets = options.ssl_sessions.is_some();
        for client in [self.home, self.elsewhere] {
            if keeps_tickets { client.close().await } else { client.close_now().await }
        }
    }
}

impl Transfer<'_> {
    /// Fetches the URL at `index` on the command line.
    pub(super) async fn run(
        options: &Options,
        shared: &mut Shared,
        index: usize,
    ) -> (Measurements, Result<(), Failure>) {
        let mut measurements = Measurements::start(&options.urls[index]);
        let result = Self::run_measured(options, shared, index, &mut measurements).await;
        measurements.stop();
        (measurements, result)
    }

    async fn run_measured(
        options: &Options,
        shared: &mut Shared,
        index: usize,
        measurements: &mut Measurements,
    ) -> Result<(), Failure> {
        let hop = Hop::first(options, index, shared.form.clone())?;
        let destination = options.ordered.destinations.get(index);
        let path = destination.map(|destination| destination.path(&hop.url)).transpose()?;
        let progress = Progress::new(options, output::is_terminal(path.as_deref()));
        let mut transfer = Transfer {
            options,
            shared,
            measurements,
            progress: progress.clone(),
            path,
            output: None,
            upload: None,
        };
        let result = progress.during(timeout(options.time_limit(), transfer.fetch(hop))).await;
        transfer.measurements.uploaded = transfer.upload.as_ref().map_or(0, Upload::sent);
        result.unwrap_or_else(|_| {
            let (seconds, bytes) = (options.time_limit().as_secs_f64(), measurements.downloaded);
            let problem = format!("timed out after {seconds} s, with {bytes} bytes received");
            Err(Code::Timeout.because()(problem))
        })
    }

    async fn fetch(&mut self, mut hop: Hop<'_>) -> Result<(), Failure> {
        let options = self.options;
        loop {
            let response = self.ask(&hop).await?;
            let (status, location) = (response.status(), hop.location(&response));
            self.measurements.redirect_url =
                location.as_ref().and_then(|url| url.as_ref().ok()).map(ToString::to_string);
            let verdict = match status.as_u16() >= 400 && (options.fail || options.fail_with_body) {
                true => Err(Code::HttpStatus.because()(format!("the server answered {status}"))),
                false => Ok(()),
            };
            if options.fail && verdict.is_err() {
                return verdict;
            }
            if options.include || options.head {
                self.output()?.write(&heads::as_text(&response))?;
            }
            let Some(location) = location.filter(|_| options.follows_redirects()) else {
                return self.download(response).await.and(verdict);
            };
            if u64::try_from(options.max_redirs) == Ok(self.measurements.redirects) {
                let limit = options.max_redirs;
                let problem = format!("more than {limit} redirects; --max-redirs sets the limit");
                return Err(Code::TooManyRedirects.because()(problem));
            }
            hop.follow(status, location?)?;
            self.measurements.note_redirect();
        }
    }

    /// Sends one request, and deals with its response's head.
    async fn ask(&mut self, hop: &Hop<'_>) -> Result<Response, Failure> {
        let options = self.options;
        self.measurements.effective_url = hop.url.to_string();
        if options.require_pq_0rtt {
            early_data::check_request(&hop.method())?;
        }
        let body;
        (body, self.upload) = hop.body.as_ref().map(|body| body.start(&self.progress)).unzip();
        let request = hop.request(body.unwrap_or_else(|| RequestBody::from(())))?;
        if options.verbose {
            self.progress.aside(|| heads::show_request(&request, &hop.url.path_and_query()));
        }

        let client =
            if hop.is_named_origin() { &self.shared.home } else { &self.shared.elsewhere }.clone();
        // On the connection's own thread, the request is sure to be in time for the first datagram.
        let mut task = JoinSet::new();
        task.spawn(async move { client.send(request).await });
        let response = task.join_all().await.remove(0);
        self.upload.as_ref().map_or(Ok(()), Upload::check)?;
        let response = response.map_err(|error| Failure::before_response(&error, hop.peer()))?;
        let is_new_connection = self.measurements.note_answer(&response);
        if options.verbose {
            self.progress.aside(|| heads::show_response(&response, is_new_connection));
        }
        if let Some(file) = &mut self.shared.heads {
            self.progress.aside(|| file.write(&heads::as_text(&response)))?;
        }
        if options.require_pq_0rtt {
            early_data::check_response(&response, is_new_connection)?;
        }
        Ok(response)
    }

    async fn download(&mut self, response: Response) -> Result<(), Failure> {
        self.output()?;
        let length = response.body().size_hint().exact();
        // An upload keeps the bar, unless the answer is the larger part.
        let shows_progress = self.upload.as_ref().is_none_or(|upload| length > Some(upload.sent()));
        if shows_progress {
            self.upload.iter().for_each(Upload::release_progress);
            self.progress.begin("Receiving", length);
        }
        let mut download = Download::start(response);
        while let Some(piece) = download.next().await {
            self.upload.as_ref().map_or(Ok(()), Upload::check)?;
            self.measurements.downloaded += piece.len() as u64;
            if shows_progress {
                self.progress.set(self.measurements.downloaded);
            }
            self.output()?.write(&piece)?;
        }
        let response = download.finish().await;
        self.upload.as_ref().map_or(Ok(()), Upload::check)?;
        let mut response =
            response.map_err(|error| Failure::in_body(&error, self.measurements.downloaded))?;
        // A server may say yes before it has read everything (RFC 9114 §4.1).
        if let Some(upload) = self.upload.as_ref().filter(|_| response.status().is_success()) {
            let uploaded = response.uploaded().await;
            upload.check()?;
            uploaded.map_err(|error| {
                let status = response.status();
                let problem = format!("the server answered {status}, but the upload broke off");
                Code::Send.because()(format!("{problem}: {error}"))
            })?;
        }
        Ok(())
    }

    fn output(&mut self) -> Result<&mut Output, Failure> {
        let output = self.output.take().map_or_else(|| Output::open(self.path.as_deref()), Ok)?;
        Ok(self.output.insert(output))
    }
}
