//! Policy packs: settings and rules that ship together. A pack only ever narrows.

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use scabbard_core::policy::Layer;

use super::file::ConfigFile;
use super::setter::Setter;

static PACKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/packs");

pub(super) fn apply(name: &str, setter: &mut Setter) -> Result<(), Problem> {
    let text = |ending| PACKS.get_file(format!("{name}.{ending}")).and_then(|file| file.contents_utf8());
    let unknown = || Problem::new(format!("there is no pack `{name}`")).hint("use default, strict or ci");
    let file =
        ConfigFile::parse(&setter.place.workspace.join(format!("{name}.toml")), text("toml").ok_or_else(unknown)?)?;
    if !setter.settings.flow.packs.iter().any(|known| known == name) {
        setter.settings.flow.packs.push(name.into());
        file.set_values(setter.settings, setter.user, setter.place, false)?;
        let rules = text("cedar").map(|text| Layer::new(format!("the {name} pack"), text, true));
        setter.settings.policies.extend(rules);
    }
    Ok(())
}
