//! A channel that a thread of ours can use while another thread holds the loader's lock.
//!
//! The usual channels register a thread-local destructor when a thread first waits, and glibc takes
//! the loader's lock for that. A library's constructor runs under that lock. If it starts a recorder,
//! it waits for our threads, so they must not wait for it.

use std::collections::VecDeque;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::os::lock;

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    messages: VecDeque<T>,
    /// One of the two ends has been dropped.
    is_closed: bool,
}

pub(crate) struct Sender<T>(Arc<Shared<T>>);
pub(crate) struct Receiver<T>(Arc<Shared<T>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Mutex::new(State { messages: VecDeque::new(), is_closed: false });
    let shared = Arc::new(Shared { state, changed: Condvar::new() });
    (Sender(shared.clone()), Receiver(shared))
}

impl<T> Sender<T> {
    /// Drops the message if the receiver is gone.
    pub fn send(&self, message: T) {
        let mut state = lock(&self.0.state);
        if !state.is_closed {
            state.messages.push_back(message);
        }
        drop(state);
        self.0.changed.notify_one();
    }
}

impl<T> Receiver<T> {
    /// `None` once the sender is gone, and all its messages have been received.
    pub fn recv(&self) -> Option<T> {
        self.recv_timeout(Duration::MAX).ok()
    }

    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        let is_quiet = |state: &mut State<T>| state.messages.is_empty() && !state.is_closed;
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.state), limit, is_quiet);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.messages.pop_front().ok_or(match state.is_closed {
            true => RecvTimeoutError::Disconnected,
            false => RecvTimeoutError::Timeout,
        })
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.changed.notify_one();
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        // Unread messages are dropped now, since one may hold a sender that somebody waits on.
        let mut state = lock(&self.0.state);
        state.is_closed = true;
        let unread = std::mem::take(&mut state.messages);
        drop(state);
        drop(unread);
    }
}
