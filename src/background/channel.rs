//! The channel between the profiler's threads: crossbeam-channel, with a wait that is safe in a
//! library's constructor. It takes a lock and allocates, so it is not for a signal handler.
//!
//! Do not call crossbeam's own `recv`, `recv_timeout` or `select!`, nor those of `std::sync::mpsc`.
//! The first time that a thread blocks in one of them, it registers a thread-local destructor, and
//! glibc takes the loader's lock for that. A constructor runs with that lock held. If the constructor
//! starts or stops a recorder, it waits for our threads, which would be waiting for the lock.
//!
//! An unbounded channel's `send` and `try_recv` register nothing, so only those are used, and a
//! receiver sleeps on a condition variable. It does not use `thread::park`, because it may be one of
//! the program's threads: parking could consume an `unpark` that the program is relying on, and
//! `thread::current` panics late in a thread's exit.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

pub(crate) use crossbeam_channel::RecvTimeoutError;
use crossbeam_channel::TryRecvError;

use crate::os::lock;

/// Where receivers sleep.
#[derive(Default)]
struct Wakeup {
    /// A receiver holds this from finding the channel empty until it sleeps. A sender takes it before
    /// notifying, so no notification can fall between the two.
    mutex: Mutex<()>,
    changed: Condvar,
}

pub(crate) struct Sender<T> {
    /// Declared first, so that the channel is disconnected before `wakeup` wakes the receivers.
    messages: crossbeam_channel::Sender<T>,
    wakeup: WakeOnDrop,
}

struct WakeOnDrop(Arc<Wakeup>);

/// Several threads may share one, and each message goes to one of them. Dropping it drops the unread
/// messages, so a thread that waits for the reply to one of those is woken.
pub(crate) struct Receiver<T> {
    messages: crossbeam_channel::Receiver<T>,
    wakeup: Arc<Wakeup>,
}

/// An unbounded channel.
pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let wakeup = Arc::<Wakeup>::default();
    let sender = Sender { messages: sender, wakeup: WakeOnDrop(wakeup.clone()) };
    (sender, Receiver { messages: receiver, wakeup })
}

impl<T> Sender<T> {
    /// Drops the message if the receiver is gone.
    pub fn send(&self, message: T) {
        let Wakeup { mutex, changed } = &*self.wakeup.0;
        // Sending under the lock also keeps `try_recv` from spinning on a half-written message.
        let guard = lock(mutex);
        let undelivered = self.messages.send(message);
        drop(guard);
        changed.notify_one();
        // A message's destructor may take other locks, so it runs after ours is released.
        drop(undelivered);
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        drop(lock(&self.0.mutex));
        self.0.changed.notify_all();
    }
}

impl<T> Receiver<T> {
    /// Waits for a message. Returns `None` once the sender is gone and the channel is empty.
    pub fn recv(&self) -> Option<T> {
        self.recv_timeout(Duration::MAX).ok()
    }

    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        let mut received = Err(TryRecvError::Empty);
        let is_empty = |(): &mut ()| {
            received = self.messages.try_recv();
            matches!(received, Err(TryRecvError::Empty))
        };
        drop(self.wakeup.changed.wait_timeout_while(lock(&self.wakeup.mutex), timeout, is_empty));
        received.map_err(|error| match error {
            TryRecvError::Empty => RecvTimeoutError::Timeout,
            TryRecvError::Disconnected => RecvTimeoutError::Disconnected,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_reaches_one_receiver_and_a_dropped_sender_wakes_them_all() {
        let (sender, receiver) = channel();
        let receive_all = || {
            let mut messages = Vec::new();
            loop {
                match receiver.recv_timeout(Duration::from_secs(60)) {
                    Ok(message) => messages.push(message),
                    Err(error) => return (messages, error),
                }
            }
        };
        let mut all = Vec::new();
        std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(receive_all));
            (0..1000).for_each(|number| sender.send(number));
            drop(sender);
            for (messages, error) in threads.map(|thread| thread.join().unwrap()) {
                assert_eq!(error, RecvTimeoutError::Disconnected);
                all.extend(messages);
            }
        });
        all.sort();
        assert_eq!(all, Vec::from_iter(0..1000));
    }

    #[test]
    fn a_dropped_receiver_disconnects_the_reply_channel_of_an_unread_request() {
        let (requests, unread) = channel();
        let (reply, replies) = channel::<()>();
        requests.send(reply);
        assert_eq!(replies.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout));
        drop(unread);
        assert_eq!(replies.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Disconnected));
    }
}
