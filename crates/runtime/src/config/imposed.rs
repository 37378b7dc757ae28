//! The organisation's settings. They come last and can only narrow, so no file or flag undoes them.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::glob::path_matches;
use scabbard_sandbox::files::trace;
use scabbard_store::State;

use super::Settings;
use super::file::ConfigFile;
use super::flow::CI;
use crate::organisation::{Organisation, Terms, imposed};
use crate::place::Place;
use crate::user::User;

const NAME: &str = "the organisation's settings";

impl Settings {
    pub(super) fn impose(&mut self, user: &User, place: &Place, state: &State) -> Result<(), Problem> {
        let organisation = Organisation::read(state)?;
        if let Some(organisation) = &organisation {
            self.narrow(&organisation.pack.terms, user, place)?;
            if organisation.is_out_of_touch() {
                let notice = "this machine is out of touch with your organisation, so every write asks; see `scabbard team status`";
                self.notices.push(notice.into());
            }
        }
        let (layers, secrets) = imposed(state, organisation.as_ref())?;
        self.policies.extend(layers);
        self.disabled_secrets = secrets;
        Ok(())
    }

    /// A path that is named exactly is shown even within what is hidden, which must not undo the organisation's word.
    pub(super) fn check_hidden(&mut self) -> Result<(), Problem> {
        let hidden = self.imposed_hide.clone();
        let mut check = |sandbox: &mut Self| {
            let is_hidden = |step: &Path| hidden.iter().any(|pattern| path_matches(pattern, &step.to_string_lossy()));
            let mut named = sandbox.read.iter().chain(&sandbox.write).filter(|_| !hidden.is_empty());
            named.find(|path| trace(path).end.ancestors().any(is_hidden)).map_or(Ok(()), |path| {
                Err(Problem::new(format!("your organisation hides {}", path.display())).hint("leave it out"))
            })
        };
        check(self)?;
        self.servers.values_mut().try_for_each(|server| server.each_sandbox(&mut check))
    }

    /// Those of the terms alone. Whatever would not narrow a run is a mistake.
    pub(crate) fn of_organisation(terms: &Terms) -> Result<Self, Problem> {
        let file = ConfigFile::parse(NAME.as_ref(), &terms.settings)?;
        let (home, workspace) = (Path::new("/nonexistent"), Path::new("/nonexistent/workspace"));
        let user = User::at(home);
        let named = file.named_files(&user).map(|_| "a file of the machine's".into());
        let is_ci = file.pack() == Some(CI);
        if let Some(first) = named.chain(file.widenings()).chain(is_ci.then(|| "the ci pack".into())).next() {
            let hint = "set only what a scabbard.toml may that is not trusted, and put rules among the pack's own";
            return Err(Problem::new(format!("a pack can only narrow, so it cannot have {first}"))
                .within(NAME)
                .hint(hint));
        }
        let (mut this, place) =
            (Self::default(), Place { folder: workspace.into(), workspace: workspace.into(), repository: None });
        this.narrow(terms, &user, &place).map(|()| this)
    }

    fn narrow(&mut self, terms: &Terms, user: &User, place: &Place) -> Result<(), Problem> {
        let file = ConfigFile::parse(&place.workspace.join(NAME), &terms.settings)?;
        file.add_supply(self, user, false)?;
        let known = self.hide.len();
        file.set_values(self, user, place, false)?;
        self.imposed_hide = self.hide.iter().skip(known).cloned().collect();
        if !terms.allow_observe && std::mem::take(&mut self.flow.observe) {
            self.notices.push("your organisation does not allow --observe, so the rules are enforced".into());
        }
        Ok(())
    }
}
