//! From a request to its answer: every check that comes before a route's own work.

mod listener;

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use scabbard_core::{Problem, digest};

pub(crate) use self::listener::Listener;
use crate::call::{App, Call, Source, bearer, cookie};
use crate::caller::{Caller, Kind};
use crate::http::{Answer, Failure, Limits, Needs, Reply, Route, Routes};
use crate::{api, signin};

const PROOF: &str = "x-scabbard-proof";
const BODY_WITHIN: Duration = Duration::from_secs(30);
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

impl App {
    pub(crate) fn new(
        source: Source,
        listener: &Listener,
        url: Option<String>,
        notice: fn(&str),
    ) -> Result<Self, Problem> {
        let (scheme, address) = (if listener.has_tls() { "https" } else { "http" }, listener.address);
        let own = [format!("{scheme}://{address}"), format!("{scheme}://localhost:{}", address.port())];
        let origins = Vec::from_iter(url.into_iter().chain(own.into_iter().filter(|_| address.ip().is_loopback())));
        let routes = Routes::load(matches!(source, Source::Fleet(_)))?;
        Ok(Self {
            source,
            routes,
            url: origins.first().cloned().unwrap_or_default(),
            origins,
            limits: Limits::default(),
            notice,
        })
    }

    async fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Answer {
        let is_page = request.uri().path() == "/" || request.uri().path().starts_with("/signin");
        let mut answer = self.try_answer(request, peer).await.unwrap_or_else(|failure| {
            failure.cause.iter().filter(|_| self.limits.may_log()).for_each(|cause| (self.notice)(cause));
            if is_page { signin::refusal(self, &failure) } else { failure.answer() }
        });
        let more = [
            self.is_secure().then_some(("strict-transport-security", "max-age=31536000")),
            (answer.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer")),
            matches!(answer.status().as_u16(), 429 | 503).then_some(("retry-after", "1")),
        ];
        for (name, value) in HEADERS.into_iter().chain(more.into_iter().flatten()) {
            answer.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
        }
        answer
    }

    async fn try_answer(&self, request: Request<Incoming>, peer: IpAddr) -> Reply<Answer> {
        let (head, body) = request.into_parts();
        let found = self.routes.find(&head.method, head.uri.path());
        if found.as_ref().is_none_or(|(route, _)| route.needs != Needs::Nothing) {
            self.check_site(&head)?;
        }
        let caller = match found.as_ref().map(|(route, _)| &route.needs) {
            Some(Needs::Nothing) => None,
            Some(Needs::Stranger) => self.limits.spend_as_stranger(peer).map(|()| None)?,
            needs => Some(self.recognise(&head, peer, needs == Some(&Needs::Cookie)).await?),
        };
        let unknown =
            || Failure::missing(Problem::new("there is no such route").hint("/api/v1/openapi.json lists them"));
        let (route, named) = found.ok_or_else(unknown)?;
        caller.iter().try_for_each(|caller| route.admit(caller))?;
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
        let call = Call { app: self, values: query.chain(named).collect(), body: read(body, route).await?, head };
        match caller {
            Some(caller) => api::answer(&route.name, &call, &caller).await,
            None => signin::answer(&route.name, &call).await,
        }
    }

    /// A page of another site must reach nothing here, not even by a name of its own that leads to this address.
    fn check_site(&self, head: &Parts) -> Reply<()> {
        let text = |name| head.headers.get(name).map(|value| value.to_str().unwrap_or_default().to_ascii_lowercase());
        let host = text(header::HOST).unwrap_or_default();
        let host = host.strip_suffix(":443").filter(|_| self.is_secure()).unwrap_or(&host);
        let Some(origin) =
            self.origins.iter().find(|origin| origin.split_once("://").is_some_and(|(_, own)| own == host))
        else {
            let problem = Problem::new("this server is not known by that name")
                .hint("use the URL that it printed, or give it --url");
            return Err(Failure::new(StatusCode::MISDIRECTED_REQUEST, problem));
        };
        match text(header::ORIGIN) {
            Some(other) if other != *origin => {
                Err(Failure::forbidden(Problem::new("a page of another site cannot do this")))
            }
            _ => Ok(()),
        }
    }

    async fn recognise(&self, head: &Parts, peer: IpAddr, is_page: bool) -> Reply<Caller> {
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let (bearer, cookie) = (bearer(head), cookie(head, &self.cookie_name("session")));
        let secret = bearer.or(cookie).ok_or_else(Failure::unauthorised)?;
        let hash = digest(secret.as_bytes());
        let _turn = self.limits.spend(&hash).await?;
        let found = match &self.source {
            Source::Local(local) => local.recognise(secret),
            Source::Fleet(fleet) => fleet.recognise(secret).await?,
        };
        let is_proven =
            |caller: &Caller| is_page || text(PROOF).is_some_and(|proof| digest(proof.as_bytes()) == caller.extra);
        let caller = found.filter(|caller| match caller.kind {
            Kind::Session => bearer.is_none() && is_proven(caller),
            Kind::Login => false,
            _ => bearer.is_some(),
        });
        let wrong = || self.limits.spend_as_stranger(peer).err().unwrap_or_else(Failure::unauthorised);
        caller.inspect(|caller| self.limits.learn(hash, caller)).ok_or_else(wrong)
    }
}

async fn read(body: Incoming, route: &Route) -> Reply<Bytes> {
    let large = || {
        let problem = Problem::new(format!("the request is larger than the limit of {} KiB", route.largest_kib));
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    };
    if body.size_hint().lower() > route.largest_kib << 10 {
        return Err(large());
    }
    match tokio::time::timeout(BODY_WITHIN, Limited::new(body, (route.largest_kib << 10) as usize).collect()).await {
        Ok(Ok(all)) => Ok(all.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(large()),
        _ => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, Problem::new("the request's body did not arrive"))),
    }
}
