//! Errors as answers.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use lastgood::ErrorKind;

use crate::output::json::json;

/// An error with a status of its own.
#[derive(Debug)]
struct Refusal(StatusCode, String);

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

pub fn refusal(status: StatusCode, reason: impl Into<String>) -> anyhow::Error {
    Refusal(status, reason.into()).into()
}

pub fn response(error: &anyhow::Error) -> Response {
    let status = match (error.downcast_ref(), error.downcast_ref().map(lastgood::Error::kind)) {
        (Some(Refusal(status, _)), _) => *status,
        // The status of a command that no trainer takes is a part of the released routes.
        _ if matches!(error.downcast_ref(), Some(lastgood::Error::NoTrainer { .. })) => StatusCode::BAD_REQUEST,
        (_, None | Some(ErrorKind::Usage)) => StatusCode::BAD_REQUEST,
        (_, Some(ErrorKind::NotFound)) => StatusCode::NOT_FOUND,
        (_, Some(ErrorKind::Unavailable)) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let body = json!({ "error": format!("{error:#}") }).to_string();
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}
