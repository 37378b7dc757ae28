//! What a program has used up, and where its containers were made. A program has a thread to itself, which keeps these.

use std::any::Any;
use std::cell::{Cell, Ref, RefCell};
use std::rc::{Rc, Weak};

use crate::failure::{Done, Failure};
use crate::site::Site;
use crate::tag::Tag;

const MOST_STEPS: usize = 10_000_000;
/// In MiB.
const MOST_MEMORY: usize = 128;
const BYTES_A_STEP: usize = 64;
/// What any text or container costs besides its content.
const OVERHEAD: usize = 96;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<usize> = const { Cell::new(0) };
    static SITE: Cell<Site> = const { Cell::new(0) };
    static SITE_TAGS: RefCell<Vec<Tag>> = const { RefCell::new(Vec::new()) };
    static COMMON_TAG: Cell<Tag> = Cell::default();
    /// Set while containers are being freed, one after another, so that a deep one needs no deep stack.
    static DOOMED: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) };
    /// Only a container that was changed can hold itself.
    static CHANGED: RefCell<Vec<Weak<dyn Clear>>> = const { RefCell::new(Vec::new()) };
}

/// Memory that counts against the limit until this is dropped.
#[derive(Default)]
pub(crate) struct Charge(Cell<usize>);

pub(crate) struct Object<T: Content> {
    site: Site,
    charge: Charge,
    was_changed: Cell<bool>,
    content: RefCell<T>,
}

pub(crate) trait Content: Default + 'static {
    fn bytes(&self) -> usize;
}

trait Clear {
    fn clear(&self);
}

pub(crate) fn spend(steps: usize) -> Done<()> {
    STEPS.set(STEPS.get().saturating_add(steps));
    if STEPS.get() > MOST_STEPS { Err(Failure::limit(format_args!("{MOST_STEPS} steps"))) } else { Ok(()) }
}

/// Counts the work of going through this many bytes.
pub(crate) fn scan(bytes: usize) -> Done<()> {
    spend(bytes / BYTES_A_STEP)
}

/// Call this before making something whose size the program chooses.
pub(crate) fn room(bytes: usize) -> Done<()> {
    match HELD.get().saturating_add(bytes) > MOST_MEMORY << 20 {
        true => Err(Failure::limit(format_args!("{MOST_MEMORY} MiB of memory"))),
        false => Ok(()),
    }
}

/// The containers that are made next belong to `site`.
pub(crate) fn work_at(site: Site) {
    SITE.set(site);
}

/// From now on, whatever is read from a container that was made at `site` has `tag`.
pub(crate) fn taint(site: Site, tag: Tag) {
    SITE_TAGS.with_borrow_mut(|tags| {
        tags.resize(tags.len().max(site + 1), Tag::default());
        tags.get_mut(site).into_iter().for_each(|known| *known |= tag);
    });
}

/// The same for every site.
pub(crate) fn taint_all(tag: Tag) {
    COMMON_TAG.set(COMMON_TAG.get() | tag);
}

/// Frees the containers that hold each other, once the program has ended.
pub(crate) fn sweep() {
    CHANGED.take().iter().filter_map(Weak::upgrade).for_each(|object| object.clear());
}

impl Charge {
    pub(crate) fn of(bytes: usize) -> Done<Self> {
        let this = Self::default();
        this.set(bytes).map(|()| this)
    }

    fn set(&self, bytes: usize) -> Done<()> {
        let (bytes, before) = (bytes + OVERHEAD, self.0.get());
        HELD.set(HELD.get() - before + bytes);
        self.0.set(bytes);
        room(0).and_then(|()| scan(bytes.saturating_sub(before)))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD.set(HELD.get() - self.0.get());
    }
}

impl<T: Content> Object<T> {
    pub(crate) fn new(content: T) -> Done<Rc<Self>> {
        let charge = Charge::of(content.bytes())?;
        Ok(Self { site: SITE.get(), charge, was_changed: false.into(), content: content.into() }.into())
    }

    pub(crate) fn get(&self) -> Ref<'_, T> {
        self.content.borrow()
    }

    pub(crate) fn tag(&self) -> Tag {
        COMMON_TAG.get() | SITE_TAGS.with_borrow(|tags| tags.get(self.site).copied().unwrap_or_default())
    }

    /// `change` must read no container, for that could be this one.
    pub(crate) fn change<R>(self: &Rc<Self>, change: impl FnOnce(&mut T) -> R) -> Done<R> {
        if !self.was_changed.replace(true) {
            CHANGED.with_borrow_mut(|all| {
                if all.len() == all.capacity() {
                    all.retain(|object| object.strong_count() > 0);
                    all.reserve(all.len());
                }
                all.push(Rc::downgrade(self) as _);
            });
        }
        let result = change(&mut self.content.borrow_mut());
        self.charge.set(self.get().bytes()).map(|()| result)
    }
}

impl<T: Content> Clear for Object<T> {
    fn clear(&self) {
        self.content.take();
    }
}

impl<T: Content> Drop for Object<T> {
    fn drop(&mut self) {
        let is_first = DOOMED.with_borrow_mut(|doomed| {
            let is_first = doomed.is_none();
            doomed.get_or_insert_default().push(Box::new(self.content.take()));
            is_first
        });
        if is_first {
            while let Some(content) = DOOMED.with_borrow_mut(|doomed| doomed.as_mut()?.pop()) {
                drop(content);
            }
            DOOMED.set(None);
        }
    }
}
