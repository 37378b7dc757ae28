//! What a person does about skills and tool servers: admit a version, steer its rollout, and take it back.

mod admit;
mod found;
mod listing;
mod revocation_list;
mod steer;
mod take_back;

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_store::State;

pub use self::admit::Admitting;
pub(crate) use self::admit::{Offered, list_tools};
pub use self::listing::Version;
pub use self::steer::Steering;
pub(crate) use self::take_back::Recall;
use crate::config::{Options, Settings};
use crate::place::Place;
use crate::shelf::lock::Lock;
use crate::shelf::revoked::{Revoked, split_kind};
use crate::shelf::{Item, Kind, Release, Shelf, event};
use crate::user::User;
use crate::{keeper, nest};

/// The skills and servers of the user and of the current project.
pub struct Supply {
    pub(crate) user: User,
    pub(crate) place: Place,
    pub(crate) state: State,
    pub(crate) settings: Settings,
    /// Is told what the user should know meanwhile, and the address of a sign-in.
    pub(crate) notice: fn(&str),
    pub(crate) show: fn(&str),
    /// Why the current folder is in no project.
    homeless: Option<Problem>,
}

/// Why something was not admitted.
#[derive(Debug)]
pub enum Halt {
    /// By the policy, or by a person.
    Refused(Problem),
    Failed(Problem),
}

/// A workspace, or `None` for the user's own.
type Scope<'a> = Option<&'a Path>;

impl Supply {
    /// `show` gets the address to open if a server needs a sign-in.
    pub fn open(options: &Options, notice: fn(&str), show: fn(&str)) -> Result<Self, Problem> {
        nest::check_outside()?;
        let user = User::current()?;
        let (place, state) = (Place::current_or_empty(&user)?, user.state()?);
        let settings = Settings::load(options, &user, &place, &state)?;
        settings.notices.iter().for_each(|text| notice(text));
        Ok(Self { homeless: Place::current(&user).err(), user, place, state, settings, notice, show })
    }

    pub(crate) fn scope(&self, for_user: bool) -> Result<Scope<'_>, Problem> {
        match &self.homeless {
            Some(problem) if !for_user => Err(problem.clone().hint("change to a project's folder, or pass --user")),
            _ => Ok((!for_user).then_some(&self.place.workspace)),
        }
    }

    /// The project's first, for that one counts where both have a name.
    fn shelves(&self) -> Result<[Shelf; 2], Problem> {
        Ok([Shelf::read(&self.state, Some(&self.place.workspace))?, Shelf::read(&self.state, None)?])
    }

    /// The admitted item that `text` names, as `NAME` or `KIND:NAME`, with its workspace.
    fn find(&self, text: &str, kind: Option<Kind>, for_user: bool) -> Result<(Option<PathBuf>, Item), Problem> {
        let (said, name) = split_kind(text);
        let is_it = |item: &&Item| {
            item.is_admitted() && item.name == name && said.into_iter().chain(kind).all(|kind| kind == item.kind)
        };
        for shelf in self.shelves()?.into_iter().skip(usize::from(for_user)) {
            match Vec::from_iter(shelf.items.iter().filter(is_it))[..] {
                [] => {}
                [item] => return Ok((shelf.workspace.clone(), item.clone())),
                _ => {
                    return Err(Problem::new(format!("a skill and a server are called `{name}`"))
                        .hint(format!("write skill:{name} or server:{name}")));
                }
            }
        }
        let what = said.or(kind).map_or("skill or server".into(), |kind| kind.to_string());
        Err(Problem::new(format!("no {what} `{name}` was admitted here"))
            .hint("`scabbard rollout` lists those that were"))
    }

    /// Changes an admitted item on its shelf and in its lock file. After a failure both are as they were.
    fn change<T>(
        &self,
        scope: Scope,
        (kind, name): (Kind, &str),
        change: impl FnOnce(&mut Item) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (path, revoked) = (Lock::path(&self.user, scope), Revoked::read(&self.state)?);
        scope.map(|_| self.place.check_way(&path, &self.place.roots())).transpose()?;
        // A lock that names a version which the shelf lacks would withhold the old one, so it is written last.
        let (before, item, value) = Shelf::edit(&self.state, scope, |shelf| {
            Lock::read(&path)?;
            let item = shelf.entry(kind, name, None)?;
            let before = item.clone();
            change(item).map(|value| (before, item.clone(), value))
        })?;
        if let Err(problem) = Lock::write(&path, &item, &revoked) {
            Shelf::edit(&self.state, scope, |shelf| shelf.replace(before))?;
            return Err(problem);
        }
        Ok(value)
    }

    /// Puts an order of the user's in the ledger.
    fn record(&self, action: &str, item: &Item, release: &Release) -> Result<(), Problem> {
        let (event, workspace) = (event(action, item, release), self.place.workspace.to_string_lossy());
        let command = format!("{} {}", action.trim_start_matches("supply."), event.resource);
        keeper::recovery(&self.user, &self.state).record(&workspace, &command, event, true)
    }
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}
