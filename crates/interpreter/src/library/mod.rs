//! What is built in. A result has the tags of all that went into it, unless this file names the operation as one that
//! only moves values about. The modules below it then need not think of tags.

mod access;
mod collections;
mod dates;
mod formatting;
mod functions;
mod numbers;
mod operators;
mod text;

pub(crate) use self::access::{field, item, pairs, remove_item, set_item, slice};
pub(crate) use self::formatting::format;
pub(crate) use self::numbers::parse_int;
pub(crate) use self::operators::{binary, compare, unary, update};
pub(crate) use self::text::join;
use crate::failure::{Done, Failure};
use crate::tag::Tag;
use crate::value::{Data, Order, Value};

pub const FUNCTIONS: &str = "abs all any bool chr dict divmod enumerate filter float format int iter len list map max \
    min next ord pow range repr reversed round set sorted str sum tuple zip dict.fromkeys json.dumps json.loads \
    math.ceil math.floor math.isclose math.sqrt date time datetime timedelta timezone date.today date.fromisoformat \
    time.fromisoformat datetime.now datetime.today datetime.combine datetime.fromisoformat datetime.fromtimestamp \
    datetime.strptime datetime.utcnow";
pub const METHODS: &str = "capitalize casefold center count endswith find format index isalnum isalpha isdecimal \
    isdigit islower isnumeric isspace isupper join ljust lower lstrip partition removeprefix removesuffix replace \
    rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title upper zfill append \
    clear copy extend insert pop remove reverse sort get items keys popitem setdefault update values dict model_dump add \
    difference discard intersection isdisjoint issubset issuperset symmetric_difference union is_integer astimezone \
    date isocalendar isoformat isoweekday strftime time timestamp total_seconds weekday";
pub(crate) const CONSTANTS: &str =
    "math.inf math.pi timezone.utc datetime.UTC date.min date.max time.min time.max datetime.min datetime.max";
pub(crate) const TYPES: &str = "bool date datetime dict float int list set str time timedelta tuple";
/// The methods that change their container.
pub(crate) const CHANGING: &str =
    "add append clear discard extend insert pop popitem remove reverse setdefault sort update";
/// These may return a container that they were given, or one within it. All others return a new one.
pub(crate) const PICKING: &str = "get max min next pop popitem setdefault sum";

/// The arguments of a call.
#[derive(Default)]
pub(crate) struct Given {
    pub plain: Vec<Value>,
    pub named: Vec<(String, Value)>,
    /// What the call's lambda made of each item.
    pub keys: Option<Vec<Value>>,
}

type Clock<'a> = &'a dyn Fn() -> jiff::ZonedDateTime;

pub(crate) fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub(crate) fn function(name: &str, given: &Given, now: Clock) -> Done<Value> {
    let only_moves = given.keys.is_some() || is_among(name, "bool enumerate iter len list next reversed tuple zip");
    let mut tag = if only_moves { given.values().map(Value::shape).collect() } else { whole(given.values())? };
    tag |= whole(given.keys.iter().flatten().filter(|_| name != "map"))?;
    let is_about_time = name.starts_with("date") || name.starts_with("time");
    let result = if is_about_time { dates::function(name, given, now) } else { functions::call(name, given) };
    Ok(result.map_err(|failure| failure.in_call(name))?.with(tag))
}

/// The tag of what decides a method's result and its change, besides the shape of its owner.
pub(crate) fn steering(owner: &Value, name: &str, given: &Given) -> Done<Tag> {
    match (name, &given.keys) {
        (
            "append" | "clear" | "copy" | "dict" | "items" | "keys" | "model_dump" | "popitem" | "reverse" | "values",
            _,
        ) => Ok(Tag::default()),
        ("extend", _) => Ok(given.values().map(Value::shape).collect()),
        ("get" | "insert" | "pop" | "setdefault", _) if given.named.is_empty() => whole(given.plain.iter().take(1)),
        ("sort", Some(keys)) => whole(keys.iter().chain(given.values())),
        // The shape of a set has the tags of its items.
        _ if name == "update" || matches!(owner.data, Data::Set(_)) => whole(given.values()),
        _ => whole(given.values().chain([owner])),
    }
}

pub(crate) fn method(owner: &Value, name: &str, given: &Given, now: Clock) -> Done<Value> {
    let result = match &owner.data {
        Data::Text(_) => text::method(owner.str()?, name, given),
        Data::Items(Order::List, list) if !is_among(name, "count index") => {
            collections::of_list(owner, list, name, given)
        }
        Data::Items(Order::List | Order::Tuple, _) | Data::Range(_) => collections::of_sequence(owner, name, given),
        Data::Dict(table) => collections::of_dict(owner, table, name, given),
        Data::Set(table) => collections::of_set(owner, table, name, given),
        Data::Moment(moment) => dates::method(*moment, name, given, now),
        Data::Int(_) | Data::Float(_) if name == "is_integer" => Ok(Some((owner.float()?.fract() == 0.0).into())),
        _ => Ok(None),
    };
    let lacking = || Failure::new("AttributeError", format!("a {} has no method `{name}`", owner.kind()));
    result.map_err(|failure| failure.in_call(name))?.ok_or_else(lacking)
}

fn whole<'a>(values: impl IntoIterator<Item = &'a Value>) -> Done<Tag> {
    values.into_iter().map(Value::whole).collect()
}

impl Given {
    /// The value for each parameter, of which the first `required` must be given. The others are `None` if they are not.
    pub(crate) fn bind<const N: usize>(&self, names: [&str; N], required: usize) -> Done<[Value; N]> {
        let found: [_; N] = std::array::from_fn(|place| self.plain.get(place).or_else(|| self.name(names.get(place)?)));
        if found.iter().flatten().count() < self.values().count() || found.iter().take(required).any(Option::is_none) {
            return Err(Failure::of_type(format!(
                "the arguments are ({}), of which {required} must be given",
                names.join(", ")
            )));
        }
        Ok(found.map(|value| value.cloned().unwrap_or_default()))
    }

    pub(crate) fn name(&self, name: &str) -> Option<&Value> {
        self.named.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// For a function that takes any number of others.
    pub(crate) fn options<const N: usize>(&self, names: [&str; N]) -> Done<[Value; N]> {
        Self { named: self.named.clone(), ..Self::default() }.bind(names, 0)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Value> {
        self.plain.iter().chain(self.named.iter().map(|(_, value)| value))
    }
}
