//! The table of routes. It decides who may ask, and the OpenAPI description is made from it, so the two cannot differ.

use std::collections::BTreeMap;

use http::Method;
use scabbard_core::Problem;
use scabbard_core::policy::Role;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::reply::{Failure, Reply};
use crate::caller::{Caller, Kind};

const TABLE: &str = include_str!("../../data/routes.toml");

/// The types of an object's members, as the table writes them.
type Members = BTreeMap<String, String>;

pub(crate) struct Routes {
    all: Vec<Route>,
    schemas: BTreeMap<String, Members>,
    /// By the method, the places in `all`.
    paths: BTreeMap<String, matchit::Router<usize>>,
}

#[derive(Deserialize)]
struct Table {
    route: BTreeMap<String, Route>,
    schema: BTreeMap<String, Members>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    #[serde(skip)]
    pub name: String,
    /// The method and the path.
    at: String,
    pub needs: Needs,
    /// Only an organisation's server has it.
    #[serde(default)]
    team: bool,
    about: String,
    #[serde(default)]
    query: Members,
    takes: Option<String>,
    gives: String,
    #[serde(default = "usual_size")]
    pub largest_kib: u64,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Needs {
    /// Not even the server's name.
    Nothing,
    /// It is how one gets a credential.
    Stranger,
    /// A session, without its proof.
    Cookie,
    Enrolment,
    Machine,
    /// One of these.
    #[serde(untagged)]
    Roles(Vec<Role>),
}

impl Routes {
    pub(crate) fn load(is_team: bool) -> Result<Self, Problem> {
        let broken = |error: &dyn std::fmt::Display| Problem::new(format!("the table of routes is broken: {error}"));
        let table: Table = toml::from_str(TABLE).map_err(|error| broken(&error))?;
        let all = table.route.into_iter().filter(|(_, route)| is_team || !route.team);
        let mut this = Self {
            all: all.map(|(name, route)| Route { name, ..route }).collect(),
            schemas: table.schema,
            paths: BTreeMap::new(),
        };
        for (place, route) in this.all.iter().enumerate() {
            let (method, path) = route.parts();
            this.paths.entry(method.into()).or_default().insert(path, place).map_err(|error| broken(&error))?;
        }
        Ok(this)
    }

    /// With the values in its path.
    pub(crate) fn find(&self, method: &Method, path: &str) -> Option<(&Route, Vec<(String, String)>)> {
        let found = self.paths.get(method.as_str())?.at(path).ok()?;
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((
            self.all.get(*found.value)?,
            found.params.iter().map(|(name, value)| (name.into(), decoded(value))).collect(),
        ))
    }

    pub(crate) fn openapi(&self) -> Value {
        let mut paths = BTreeMap::<_, Map<_, _>>::new();
        for route in &self.all {
            let (method, path) = route.parts();
            paths.entry(path).or_default().insert(method.to_lowercase(), route.operation());
        }
        let schemas = Map::from_iter(self.schemas.iter().map(|(name, members)| (name.clone(), object(members))));
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Scabbard", "version": "1", "description": "`x-needs` has the roles of which a route needs one. An admin has every role."},
            "paths": paths,
            "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        })
    }
}

impl Route {
    pub(crate) fn admit(&self, caller: &Caller) -> Reply<()> {
        match (&self.needs, caller.kind) {
            (Needs::Enrolment, Kind::Enrolment)
            | (Needs::Machine, Kind::Machine)
            | (Needs::Cookie, Kind::Session | Kind::Token) => Ok(()),
            (Needs::Roles(roles), Kind::Session | Kind::Token) if roles.iter().any(|role| caller.has(*role)) => Ok(()),
            (Needs::Roles(roles), Kind::Session | Kind::Token) => {
                let names = Vec::from_iter(roles.iter().map(|role| role.name())).join(" or ");
                Err(Failure::forbidden(Problem::new(format!("this needs the role {names}")).hint("ask an admin")))
            }
            _ => Err(Failure::forbidden(Problem::new("this kind of token is for another route"))),
        }
    }

    fn parts(&self) -> (&str, &str) {
        self.at.split_once(' ').unwrap_or_default()
    }

    fn operation(&self) -> Value {
        let named = self.at.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let named =
            named.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let query = self.query.iter().map(|(name, kind)| json!({"name": name, "in": "query", "required": kind.ends_with('!'), "schema": schema(kind)}));
        let content = |kind: &str| match kind.contains('/') {
            true => json!({kind: {"schema": {"type": "string"}}}),
            false => json!({"application/json": {"schema": schema(kind)}}),
        };
        let (code, success) = match self.gives.as_str() {
            "redirect" => ("303", json!({"description": "Go on there."})),
            kind => ("200", json!({"description": "It was done.", "content": content(kind)})),
        };
        let (needs, security) = match &self.needs {
            Needs::Nothing | Needs::Stranger => (json!([]), json!([])),
            Needs::Roles(roles) => (json!(roles), json!([{"token": []}])),
            Needs::Cookie => (json!([Role::Viewer]), json!([{"token": []}])),
            kind => (json!([format!("{kind:?}").to_lowercase()]), json!([{"token": []}])),
        };
        let members = [
            ("operationId", json!(self.name)),
            ("summary", json!(self.about)),
            ("x-needs", needs),
            ("security", security),
            ("parameters", named.chain(query).collect()),
            (
                "responses",
                json!({code: success, "default": {"description": "It was not done.", "content": content("Error")}}),
            ),
        ];
        let body =
            self.takes.as_deref().map(|kind| ("requestBody", json!({"required": true, "content": content(kind)})));
        members.into_iter().chain(body).collect()
    }
}

fn usual_size() -> u64 {
    64
}

fn object(members: &Members) -> Value {
    let required = Vec::from_iter(members.iter().filter(|(_, kind)| kind.ends_with('!')).map(|(name, _)| name));
    let properties = Map::from_iter(members.iter().map(|(name, kind)| (name.clone(), schema(kind))));
    json!({"type": "object", "properties": properties, "required": required})
}

fn schema(kind: &str) -> Value {
    match kind.trim_end_matches('!') {
        kind if let Some(inner) = kind.strip_suffix('?') => json!({"anyOf": [schema(inner), {"type": "null"}]}),
        kind if let Some(inner) = kind.strip_prefix('[') => {
            json!({"type": "array", "items": schema(inner.trim_end_matches(']'))})
        }
        kind if kind.contains('|') => json!({"enum": Vec::from_iter(kind.split('|'))}),
        kind if kind.starts_with(char::is_uppercase) => json!({"$ref": format!("#/components/schemas/{kind}")}),
        kind => json!({"type": kind}),
    }
}
