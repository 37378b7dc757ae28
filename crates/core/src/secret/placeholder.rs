use super::PATTERNS;

/// Below this length a secret could be guessed, so equal values in two files must not give equal placeholders: a run
/// could leave a file of guesses and compare in the next.
const GUESSABLE: usize = 16;

const DIGITS: &str = "0123456789";
const ALPHABETS: [&str; 5] = [
    DIGITS,
    "0123456789abcdef",
    "0123456789ABCDEF",
    "0123456789abcdefghijklmnopqrstuvwxyz",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ",
];
const MIXED: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// Makes one run's placeholders. A placeholder has its secret's length, known prefix, separators and alphabet, and
/// says nothing else about it.
#[derive(Clone)]
pub struct Placeholders {
    seed: Option<[u8; 32]>,
}

impl Placeholders {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed: Some(seed) }
    }

    /// For a nested run. What it takes for secrets are the enclosing run's placeholders, which must stay as they are.
    pub fn unchanged() -> Self {
        Self { seed: None }
    }

    pub fn of(&self, real: &str) -> String {
        self.within("", real)
    }

    pub(super) fn within(&self, file: &str, real: &str) -> String {
        let Some(seed) = &self.seed else { return real.into() };
        let (kept, secret) = real.split_at_checked(public_start(real)).unwrap_or(("", real));
        let scope = if real.len() < GUESSABLE { file } else { "" };
        let mut random = blake3::Hasher::new_keyed(seed);
        let mut random = random.update(scope.as_bytes()).update(&[0]).update(real.as_bytes()).finalize_xof();
        let letters = || secret.chars().filter(char::is_ascii_alphanumeric);
        let alphabet = ALPHABETS.into_iter().find(|set| letters().all(|c| set.contains(c))).unwrap_or(MIXED).as_bytes();
        let padding_from = secret.trim_end_matches('=').len();
        let has_letters = letters().next().is_some();
        loop {
            let mut bytes = vec![0; secret.len()];
            random.fill(&mut bytes);
            let mut placeholder = kept.to_owned();
            let mut escaped = false;
            for (index, (byte, choice)) in secret.bytes().zip(bytes).enumerate() {
                let layout = b"-_. \t\r\n\\".contains(&byte) || index >= padding_from || (escaped && byte == b'n');
                let replacement = alphabet.get(usize::from(choice) % alphabet.len()).copied().unwrap_or(b'0');
                placeholder.push(char::from(if layout && has_letters { byte } else { replacement }));
                escaped = byte == b'\\';
            }
            // A secret made only of `\n` escapes has nothing to replace.
            if placeholder != real || secret.replace("\\n", "").bytes().all(|byte| !byte.is_ascii_alphanumeric()) {
                return placeholder;
            }
        }
    }
}

/// The length of the part that says what kind of token this is.
fn public_start(real: &str) -> usize {
    // Clients read the claims of a JSON Web Token. Without the signature they are no credential.
    if real.starts_with("eyJ")
        && real.matches('.').count() == 2
        && let Some((claims, signature)) = real.rsplit_once('.')
        && signature.len() >= GUESSABLE
    {
        return claims.len() + 1;
    }
    let known = PATTERNS.prefixes.iter().find(|prefix| real.starts_with(*prefix) && real.len() >= prefix.len() + 6);
    known.map_or(0, String::len)
}
