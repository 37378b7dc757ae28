//! Whether a GraphQL request stays within one repository. Objects are named by opaque ids, so the ids that the
//! repository's own objects were seen to have are kept.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::content::graphql::Field;

const MOST_IDS: usize = 100_000;
const LONGEST_ID: usize = 128;

/// `data/forge.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    public: Vec<String>,
    inner: Vec<String>,
    outer: Vec<String>,
    mutations: Vec<String>,
    free_ids: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every test of this module parses it")]
static FIELDS: LazyLock<Fields> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/forge.toml")).expect("forge.toml is valid"));

pub(super) struct Scope {
    /// `owner/name`, in lower case.
    repository: String,
    ids: HashSet<String>,
}

impl Scope {
    pub(super) fn new(repository: &str) -> Self {
        Self { repository: repository.to_ascii_lowercase(), ids: HashSet::new() }
    }

    pub(super) fn holds_query(&self, field: &Field) -> bool {
        FIELDS.public.contains(&field.name)
            || (field.name == "viewer" && field.selection.iter().all(|own| own.selection.is_empty()))
            || (self.enters(field) && field.selection.iter().all(stays_inside))
    }

    pub(super) fn holds_mutation(&self, field: &Field) -> bool {
        let mut ids = Vec::new();
        find_ids(&field.arguments, false, &mut ids);
        FIELDS.mutations.contains(&field.name)
            && !ids.is_empty()
            && ids.iter().all(|id| self.knows(id))
            && field.selection.iter().all(stays_inside)
    }

    /// Keeps the ids in the reply to a request that was found to stay within the repository.
    pub(super) fn learn(&mut self, queries: &[Field], mutations: &[Field], data: &Value) {
        let is_own = |field: &Field| self.enters(field) || mutations.iter().any(|own| std::ptr::eq(own, field));
        let mut found = Vec::new();
        gather(&queries.iter().chain(mutations).collect::<Vec<_>>(), &is_own, data, &mut found);
        let room = MOST_IDS.saturating_sub(self.ids.len());
        self.ids.extend(found.into_iter().filter(|id| id.len() <= LONGEST_ID).take(room).map(Into::into));
    }

    /// Whether a field at the top of a query gives the repository, or objects of it.
    fn enters(&self, field: &Field) -> bool {
        let text = |name| field.arguments.get(name).and_then(Value::as_str).unwrap_or_default().to_ascii_lowercase();
        match field.name.as_str() {
            "repository" => self.repository.split_once('/') == Some((&text("owner"), &text("name"))),
            "node" => field.arguments.get("id").is_some_and(|id| self.knows(id)),
            "search" => text("type").starts_with("issue") && self.confines(&text("query")),
            _ => false,
        }
    }

    /// A search is held to the repository if that is named outside any bracket or quote, and no other place is.
    fn confines(&self, search: &str) -> bool {
        let Some((before, after)) = search.split_once(&format!("repo:{}", self.repository)) else { return false };
        let rest = format!("{before} {after}");
        let is_closed = |text: &str| text.matches('(').count() == text.matches(')').count();
        let quotes_hide_nothing = rest.split('"').skip(1).step_by(2).all(|quoted| !quoted.contains(['(', ')']));
        (before.is_empty() || before.ends_with(' '))
            && (after.is_empty() || after.starts_with(' '))
            && is_closed(before)
            && before.matches('"').count() % 2 == 0
            && quotes_hide_nothing
            && !["repo:", "org:", "user:", "owner:", "\\"].iter().any(|place| rest.contains(place))
            && !rest.split(|c: char| !c.is_alphanumeric()).any(|word| word == "or" || word == "not")
    }

    fn knows(&self, id: &Value) -> bool {
        id.as_str().is_some_and(|id| self.ids.contains(id))
    }
}

fn stays_inside(field: &Field) -> bool {
    if is_inner(field) { field.selection.iter().all(stays_inside) } else { stays_near(field) }
}

fn stays_near(field: &Field) -> bool {
    field.selection.is_empty()
        || (FIELDS.outer.contains(&field.name) && is_plain(field) && field.selection.iter().all(stays_near))
}

/// A user's `repository(name: …)` and `organization(login: …)` lead anywhere.
fn is_plain(field: &Field) -> bool {
    let takes_arguments = field.arguments.as_object().is_some_and(|arguments| !arguments.is_empty());
    !(takes_arguments && ["repository", "organization", "project"].contains(&field.name.as_str()))
}

fn is_inner(field: &Field) -> bool {
    FIELDS.inner.contains(&field.name)
}

fn find_ids<'a>(value: &'a Value, is_id: bool, found: &mut Vec<&'a Value>) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| find_ids(item, is_id, found)),
        Value::Object(members) => {
            for (key, inner) in members.iter().filter(|(key, _)| !FIELDS.free_ids.contains(key)) {
                find_ids(inner, key == "id" || key.ends_with("Id") || key.ends_with("Ids"), found);
            }
        }
        _ => found.extend(is_id.then_some(value)),
    }
}

/// Fields of different types can share an alias, so a key counts only if all that go by it do.
fn gather<'a>(fields: &[&Field], is_own: &dyn Fn(&Field) -> bool, value: &'a Value, found: &mut Vec<&'a str>) {
    if let Value::Array(items) = value {
        items.iter().for_each(|item| gather(fields, is_own, item, found));
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        let named = || fields.iter().filter(|field| field.key == *key);
        if named().next().is_some() && named().all(|field| field.name == "id") {
            found.extend(inner.as_str());
        } else if named().all(|field| is_own(field)) {
            gather(&named().flat_map(|field| &field.selection).collect::<Vec<_>>(), &is_inner, inner, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::content::graphql::Operations;

    fn operations(query: &str) -> Operations {
        Operations::read(&json!({"query": query.replace("OWN", r#"repository(owner: "Acme", name: "site")"#)})).unwrap()
    }

    fn holds(scope: &Scope, query: &str) -> bool {
        let Operations { queries, mutations } = operations(query);
        queries.iter().all(|field| scope.holds_query(field))
            && mutations.iter().all(|field| scope.holds_mutation(field))
    }

    #[test]
    fn a_query_cannot_walk_out_of_the_repository() {
        let scope = Scope::new("acme/site");
        assert!(holds(&scope, "{ viewer { login } OWN { issue(number: 7) { body author { login } } } }"));
        for query in [
            r#"{ repository(owner: "acme", name: "keys") { id } }"#,
            r#"{ OWN { owner { repository(name: "keys") { description } } } }"#,
            "{ OWN { owner { repositories { nodes { name } } } } }",
            "{ OWN { parent { issues { nodes { body } } } } }",
            "{ viewer { issues { nodes { body } } } }",
            r#"{ node(id: "R_keys") { id } }"#,
        ] {
            assert!(!holds(&scope, query), "{query}");
        }
    }

    #[test]
    fn a_search_must_name_the_repository_and_no_other_place() {
        let scope = Scope::new("acme/site");
        assert!(scope.confines("( typo label:\"good first\" ) repo:acme/site type:issue"));
        for search in ["a", "-repo:acme/site", "repo:acme/site2", "repo:acme/site org:x", "a or repo:acme/site"] {
            assert!(!scope.confines(search), "{search}");
        }
        assert!(!scope.confines("\" repo:acme/site \""));
    }

    #[test]
    fn a_mutation_may_name_only_ids_that_were_seen_in_the_repository() {
        let mut scope = Scope::new("acme/site");
        let comment =
            |id: &str| format!(r#"mutation {{ addComment(input: {{subjectId: "{id}"}}) {{ clientMutationId }} }}"#);
        assert!(!holds(&scope, &comment("own")));
        let asked = operations("{ OWN { issue { id x: id } parent { id } a: issue { id: title } } viewer { id } }");
        let repository = json!({"issue": {"id": "own"}, "parent": {"id": "parent"}, "a": {"id": "title"}});
        scope.learn(&asked.queries, &[], &json!({"repository": repository, "viewer": {"id": "viewer"}}));
        assert!(holds(&scope, &comment("own")));
        assert!(["parent", "title", "viewer"].iter().all(|id| !holds(&scope, &comment(id))));
        assert!(!holds(&scope, r#"mutation { deleteIssue(input: {issueId: "own"}) { clientMutationId } }"#));
    }
}
