//! Keeps other sites' pages away from the server.

use std::net::IpAddr;

use anyhow::Result;
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;

use super::failure::refusal;

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    names: Vec<String>,
    loopback: bool,
}

impl Guard {
    /// `host` is how the user named `address`.
    pub fn new(host: &str, address: IpAddr) -> Self {
        let (mut names, loopback) = (vec!["localhost".into(), host.into()], address.is_loopback());
        if !loopback {
            names.push(rustix::system::uname().nodename().to_string_lossy().into());
        }
        Guard { names, loopback }
    }

    pub fn check(&self, request: &Parts) -> Result<()> {
        let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header(HOST.as_str()).unwrap_or_default();
        if !self.is_ours(host) {
            let reason = format!(
                "the host {host:?} is not this server; open the address that it printed, or name it with --host"
            );
            return Err(refusal(StatusCode::FORBIDDEN, reason));
        }
        let is_same = |origin: &str| origin.split_once("://").is_some_and(|(_, it)| it.eq_ignore_ascii_case(host));
        // A link from another site may open the page, but nothing more.
        let foreign = request.uri.path() != "/" && matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"));
        if foreign || !header(ORIGIN.as_str()).is_none_or(is_same) {
            return Err(refusal(StatusCode::FORBIDDEN, "requests from another site's page are refused"));
        }
        // No form can send this type, and another site's script would first have to ask.
        let kind = header(CONTENT_TYPE.as_str()).and_then(|kind| kind.split(';').next());
        if request.method == Method::POST && !kind.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
        {
            return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a POST must be application/json"));
        }
        Ok(())
    }

    /// Another site can point its own name at this machine, so only known names and plain addresses pass.
    /// Any port does, since a tunnel changes it.
    fn is_ours(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_start_matches('[').trim_end_matches(']');
        match name.parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || !self.loopback,
            Err(_) => self.names.iter().any(|known| known.eq_ignore_ascii_case(name)),
        }
    }
}

pub fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
