//! Takes requests until a signal comes.

use std::ffi::c_int;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::handler::HandlerWithoutStateExt;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::task::spawn_blocking;

use super::failure::{self, refusal};
use super::guard::{self, Guard};
use super::{Viewer, routes, steering};
use crate::output;
use crate::output::json::json;

const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_THREADS: usize = 16;
/// How long requests under way may take once the server ends.
const PATIENCE: Duration = Duration::from_secs(2);

impl Viewer {
    /// `host` is how the user named the listener's address.
    pub fn serve(self, listener: TcpListener, host: &str, as_json: bool) -> Result<()> {
        let (viewer, address) = (Arc::new(self), listener.local_addr()?);
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup)).context("cannot handle signals")?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().max_blocking_threads(MAX_THREADS).enable_all().build()?;
        listener.set_nonblocking(true)?;
        if !address.ip().is_loopback() {
            let power =
                if viewer.steering.allowed { "read the runs, and stop their trainers" } else { "read the runs" };
            output::note("warning", format_args!("there is no login, so anyone who can reach {address} can {power}"));
        }
        let url = format!("http://{address}/");
        output::print(if as_json { json!({ "url": url }).to_string() } else { url })?;

        let (shared, guard) = (viewer.clone(), Arc::new(Guard::new(host, address.ip())));
        let handler = async move |request: Request| {
            guard::protect(answer(shared, &guard, request).await.unwrap_or_else(|error| failure::response(&error)))
        };
        let outcome = runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(axum::serve(listener, handler.into_make_service()).into_future());
            spawn_blocking(move || signals.forever().next()).await?;
            Ok(())
        });
        viewer.steering.leave();
        runtime.shutdown_timeout(PATIENCE);
        outcome
    }
}

async fn answer(viewer: Arc<Viewer>, guard: &Guard, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    guard.check(&head)?;
    let body = match head.method {
        Method::GET | Method::HEAD => match viewer.page.file(head.uri.path()) {
            Some(file) => return Ok(file),
            None => None,
        },
        Method::POST => Some(axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
            refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have at most {MAX_BODY_BYTES} bytes"))
        })?),
        _ => return Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET and POST are served")),
    };
    let work = move || {
        lastgood::interruptible(steering::is_leaving, || match body {
            Some(body) => routes::post(&viewer, &head.uri, &body),
            None => routes::get(&viewer, &head.uri),
        })
    };
    let (kind, body) =
        spawn_blocking(work).await.map_err(|bug| refusal(StatusCode::INTERNAL_SERVER_ERROR, bug.to_string()))??;
    Ok(([(CONTENT_TYPE, kind)], body).into_response())
}

/// `nohup` ignores the hangup, and a handler would undo that.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
