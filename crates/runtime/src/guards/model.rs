//! The model that the settings name, and its key.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_model::{Api, Model, PATIENCE};

use super::web::Line;
use crate::config::Settings;
use crate::user::User;

pub(crate) fn of(settings: &Settings, user: &User) -> Result<Option<Model>, Problem> {
    let own = &settings.guarding;
    let Some(name) = &own.model else { return Ok(None) };
    // No provider is assumed, for it would get all that the guards read.
    let hint = "give --model-url, such as localhost:11434/v1, or --model-api openai or anthropic for that provider";
    let address = own.address().ok_or_else(|| Problem::new(format!("the model {name} has no server")).hint(hint))?;
    let home = Api::at(&address);
    let line = Line::to(&address, settings, user).map_err(|problem| problem.within("--model-url"))?;
    let model = Model::new(name, own.api.or(home).unwrap_or(Api::OpenAi), address, Arc::new(line));
    let model = model.within(own.timeout.unwrap_or(PATIENCE));
    let Some(variable) = own.key.as_deref().or(home.map(Api::usual_key)) else { return Ok(Some(model)) };
    // What was given as a name may be the key itself.
    let shown = if variable.contains(char::is_lowercase) { "the variable".into() } else { format!("${variable}") };
    let unset = || Problem::new(format!("{shown} for the model's key is not set")).hint("set it, or see --model-key");
    model.with_key(user.text(variable).ok_or_else(unset)?).map(Some)
}
