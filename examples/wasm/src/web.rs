//! A GET request through `wasi:http`.

use std::fmt::Debug;

use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};

/// Returns the status and the body.
pub fn get(scheme: &Scheme, host: &str, path: &str, headers: &[(&str, String)]) -> Result<(u16, String), String> {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (name.to_string(), value.clone().into())).collect();
    let request = OutgoingRequest::new(Fields::from_list(&headers).map_err(failed)?);
    request.set_scheme(Some(scheme)).map_err(failed)?;
    request.set_authority(Some(host)).map_err(failed)?;
    request.set_path_with_query(Some(path)).map_err(failed)?;
    let pending = handle(request, None).map_err(failed)?;
    pending.subscribe().block();
    let response = pending.get().and_then(Result::ok).ok_or("there is no response")?.map_err(failed)?;
    let body = response.consume().map_err(failed)?;
    let text = std::io::read_to_string(body.stream().map_err(failed)?).map_err(failed)?;
    Ok((response.status(), text))
}

fn failed(error: impl Debug) -> String {
    format!("the request failed: {error:?}")
}
