//! `/metrics`.

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use http::{HeaderName, StatusCode};
use pingora::http::RequestHeader;
use shmeter::{Format, Scrape};

use super::{Parameters, Reader, Reply, api};

impl Reader {
    pub(super) async fn scrape(
        &self,
        request: &RequestHeader,
        mut parameters: Parameters,
    ) -> Result<Reply, Reply> {
        let names = parameters.all("name[]");
        let gzip = accepts_gzip(request);
        let format = Format::accepted(&lines(request, ACCEPT).collect::<Vec<&str>>().join(","));
        let scrape = Scrape::default().format(format).only(names).gzip(gzip);
        let content_type = scrape.content_type();
        let mut intake = self.desk.render(scrape).await.ok_or_else(api::unavailable)?;
        let first = intake.next().await.ok_or_else(api::unavailable)?;
        let reply =
            Reply::new(StatusCode::OK, content_type, first.text).with(VARY, "Accept, Accept-Encoding");
        let reply = if gzip { reply.with(CONTENT_ENCODING, "gzip") } else { reply };
        Ok(reply.going_on(intake, first.is_last))
    }
}

fn lines(request: &RequestHeader, name: HeaderName) -> impl Iterator<Item = &str> {
    request.headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok())
}

fn accepts_gzip(request: &RequestHeader) -> bool {
    let lines = lines(request, ACCEPT_ENCODING);
    let offers: Vec<String> = lines.flat_map(|line| line.split(',')).map(str::to_ascii_lowercase).collect();
    let wants = |coding: &str| {
        let mut parts = offers
            .iter()
            .map(|offer| offer.split(';').map(str::trim))
            .find(|parts| parts.clone().next() == Some(coding))?;
        Some(
            parts
                .find_map(|part| part.strip_prefix("q="))
                .is_none_or(|weight| weight.parse().is_ok_and(|q: f32| q > 0.0)),
        )
    };
    wants("gzip").or_else(|| wants("*")).unwrap_or(false)
}
