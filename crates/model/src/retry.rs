//! Which failures are worth another try, and when.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Response, StatusCode};

/// Before each further try, unless the server names a time.
pub(crate) const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(1500)];

pub(crate) fn is_passing<T>(response: &Response<T>) -> bool {
    let status = response.status();
    ([408, 409, 429].contains(&status.as_u16()) || status.is_server_error())
        && response.headers().get("x-should-retry").is_none_or(|should| should != "false")
}

pub(crate) fn asked_pause(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, per_second: f64| {
        let seconds = header(name)?.parse::<f64>().ok().filter(|number| *number >= 0.0)? / per_second;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    // The server's own date cancels the difference between the two clocks.
    let until = || Some(date("retry-after")?.duration_since(date("date").unwrap_or(now)).unwrap_or_default());
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(until)
}

pub(crate) fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "redirects are not followed, so give the final address with --model-url",
        401 | 403 => "check the key that --model-key names, and in a sandbox that the host is allowed",
        404 | 405 => "check --model, --model-url and --model-api",
        400 | 413 | 422 => "check that the model takes a JSON schema, and a text of this length",
        402 | 429 => "check the account's limits, or try again later",
        _ => "try again later, or see the server's log",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(headers: &[(&'static str, &str)]) -> Option<Duration> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        asked_pause(&headers, httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:30 GMT").unwrap())
    }

    #[test]
    fn a_pause_is_read_as_seconds_or_as_a_date() {
        let date = ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT");
        assert_eq!(pause(&[("retry-after", "3")]), Some(Duration::from_secs(3)));
        assert_eq!(pause(&[("retry-after", "3"), ("retry-after-ms", "250")]), Some(Duration::from_millis(250)));
        assert_eq!(pause(&[date]), Some(Duration::from_secs(7)));
        assert_eq!(pause(&[date, ("date", "Sun, 06 Nov 1994 08:49:35 GMT")]), Some(Duration::from_secs(2)));
        assert_eq!(pause(&[("retry-after", "Sunday, 06-Nov-94 08:00:00 GMT")]), Some(Duration::ZERO));
        assert_eq!(pause(&[("retry-after", "1e300")]), Some(Duration::MAX));
        for nonsense in ["-1", "NaN", "soon", ""] {
            assert_eq!(pause(&[("retry-after", nonsense)]), None);
        }
    }
}
