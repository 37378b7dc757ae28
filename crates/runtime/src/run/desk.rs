//! The supervisor's end of the ask socket. Whatever comes in on it is hostile.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use rustix::process::Signal;
use scabbard_core::Problem;
use scabbard_core::capability::Capability;
use scabbard_core::host::Endpoint;
use scabbard_core::label::Label;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::policy::{Layer, Policy};
use scabbard_egress::Egress;
use scabbard_hooks::Gate;
use scabbard_monitor::{Monitor, Refusal, RunStart};
use scabbard_sandbox::process::Handle;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::frames::{receive, send};
use crate::library::{Error, Lobby};
use crate::nest::{Admission, End, LARGEST_MESSAGE, Message, Nest, Order, Wish};
use crate::summary::REFUSED;
use crate::tools::Counter;

/// Those that have not yet said what they want, and all.
const MOST_SILENT: usize = 32;
const MOST_CONNECTIONS: usize = 2048;
const SPEAK_WITHIN: Duration = Duration::from_secs(10);
/// A nested run that has not ended its sandbox by then is killed, and the sandbox dies with it.
const STOP_WITHIN: Duration = Duration::from_millis(500);

pub(crate) struct Desk {
    pub monitor: Arc<Monitor>,
    pub egress: Egress,
    pub unmasked: Vec<PathBuf>,
    pub tools: Counter,
    pub hooks: Arc<Gate>,
    pub programs: Lobby,
}

impl Desk {
    /// Serves until the Tokio runtime ends.
    pub(crate) fn serve(self, listener: std::os::unix::net::UnixListener) -> Result<(), Problem> {
        let listener = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener));
        let listener = listener.map_err(|error| Problem::new(format!("cannot listen for nested runs: {error}")))?;
        let desk = Arc::new(self);
        let [silent, all] = [MOST_SILENT, MOST_CONNECTIONS].map(|most| Arc::new(Semaphore::new(most)));
        tokio::spawn(async move {
            while let (Ok(turn), Ok(place)) =
                (Arc::clone(&silent).acquire_owned().await, Arc::clone(&all).acquire_owned().await)
            {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let desk = Arc::clone(&desk);
                tokio::spawn(async move {
                    let message = timeout(SPEAK_WITHIN, receive(&mut stream, LARGEST_MESSAGE)).await;
                    drop(turn);
                    let _place = place;
                    match message? {
                        Ok(message) => desk.answer(message, stream).await,
                        Err(error) => {
                            refuse(&mut stream, Problem::new(format!("the supervisor cannot read this: {error}"))).await
                        }
                    }
                });
            }
        });
        Ok(())
    }

    async fn answer(&self, Message { token, wish }: Message, mut stream: UnixStream) -> io::Result<()> {
        let (monitor, held) = match self.monitor.admit(&token) {
            Ok(found) => found,
            Err(_) if matches!(wish, Wish::Connect(..) | Wish::ToolsOverHttp | Wish::Lend(_)) => return Ok(()),
            Err(refusal) if matches!(wish, Wish::Program) => {
                return send(&mut stream, &Err::<(), _>(Error::from(refusal))).await;
            }
            Err(refusal) => return refuse(&mut stream, problem(&refusal)).await,
        };
        match wish {
            Wish::Nest(nest) => match start(&monitor, &held, *nest).await {
                Ok(nested) => self.attend(&nested, stream).await,
                Err(problem) => refuse(&mut stream, problem).await,
            },
            // What a token was narrowed to holds only in a run that is started with it.
            _ if !monitor.holds(&held) => {
                refuse(&mut stream, Problem::new("this token can only start a nested run")).await
            }
            Wish::Connect(host, port) => {
                let endpoint = Endpoint { host: host.parse().map_err(io::Error::other)?, port };
                self.egress.serve(monitor, endpoint, stream).await;
                Ok(())
            }
            Wish::Remember(wish) => send(&mut stream, &self.tools.toolbox.keep(&monitor, &wish)).await,
            Wish::Recall(query, most) => send(&mut stream, &self.tools.toolbox.look_up(&monitor, &query, most)).await,
            Wish::Tools(choice) => self.tools.serve(&monitor, choice, stream).await,
            Wish::ToolsOverHttp => self.tools.serve_http(&self.monitor, stream).await,
            Wish::Lend(ticket) => self.tools.borrow(&ticket, stream),
            Wish::Hook(client) => crate::hooks::serve(&self.hooks, &monitor, &client, stream).await,
            Wish::Program => self.programs.serve(&monitor, || self.monitor.admit(&token).err(), stream).await,
            Wish::Plan(None) => send(&mut stream, &Ok::<Vec<_>, Problem>(lines(&monitor.plan()))).await,
            Wish::Plan(Some(next)) => send(&mut stream, &monitor.propose(next).await.map_err(|no| problem(&no))).await,
        }
    }

    /// Stays with a nested run until it ends or hangs up.
    async fn attend(&self, monitor: &Monitor, mut stream: UnixStream) -> io::Result<()> {
        let (order, mut ordered) = tokio::sync::mpsc::unbounded_channel();
        let (attending, ended) = mpsc::channel::<()>();
        let peer = Handle::of_peer(&stream).ok();
        let ended = Mutex::new(ended);
        monitor.on_stop(move |reason| {
            let _ = order.send(reason.to_owned());
            let is_late = ended.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(STOP_WITHIN)
                == Err(mpsc::RecvTimeoutError::Timeout);
            let _ = peer.as_ref().filter(|_| is_late).map(|peer| peer.signal(Signal::KILL));
        });
        let (mut from, mut to) = stream.split();
        let mut stopped = None;
        let talk = async {
            let token = monitor.token().map_err(io::Error::other)?;
            let admission = Admission { run: monitor.run().into(), token, unmasked: self.unmasked.clone() };
            send(&mut to, &Ok::<_, Problem>(admission)).await?;
            let mut end = std::pin::pin!(receive::<End>(&mut from, LARGEST_MESSAGE));
            tokio::select! {
                end = &mut end => end,
                Some(reason) = ordered.recv() => {
                    send(&mut to, &Order::Stop(stopped.insert(reason).clone())).await?;
                    end.await
                }
            }
        };
        let end = talk.await.ok();
        drop(attending);
        let is_refused = |end: &End| end.fail_on_refusal && end.reason.is_none() && monitor.refused() > 0;
        let status = end.as_ref().map(|end| if is_refused(end) { REFUSED } else { end.status });
        let reason = stopped.or(end
            .map_or(Some("it broke off".into()), |end| end.reason.map(|_| "it was stopped, or did not start".into())));
        monitor.end_conversation();
        monitor.finish(status, reason.as_deref()).map_err(io::Error::other)?;
        send(&mut to, &Order::Ended(monitor.refused())).await
    }
}

async fn start(parent: &Arc<Monitor>, held: &Capability, nest: Nest) -> Result<Arc<Monitor>, Problem> {
    let Nest { command, agent, task, rules, plan, scope, secrets, untrusted, autonomy, lifetime, max_upload } = nest;
    let scope = Step::of(scope.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>()?);
    let layers: Vec<_> = rules.into_iter().map(|text| Layer::new("policy", text, false)).collect();
    let policy = tokio::task::spawn_blocking(move || Policy::new(&layers)).await;
    let policy = policy.map_err(|_| Problem::new("the nested run's policy cannot be read"))??;
    let autonomy = autonomy.unwrap_or(u8::MAX).max(1);
    let nested = parent.nest(
        held,
        &scope,
        secrets,
        RunStart { command, agent, task, policy, plan, autonomy, lifetime, max_upload },
    )?;
    // A source is shown in prompts, so the words of the sandbox do not become one.
    if untrusted {
        nested.label(Label::Untrusted, &format!("an input of the nested run {}", nested.run()));
    }
    Ok(nested)
}

fn lines(plan: &Plan) -> Vec<String> {
    plan.0.iter().map(ToString::to_string).collect()
}

fn problem(refusal: &Refusal) -> Problem {
    let problem = Problem::new(format!("blocked {}: {}", refusal.resource, refusal.verdict.reason));
    refusal.verdict.remedy.iter().fold(problem, Problem::hint)
}

async fn refuse(stream: &mut UnixStream, problem: Problem) -> io::Result<()> {
    send(stream, &Err::<(), _>(problem)).await
}
