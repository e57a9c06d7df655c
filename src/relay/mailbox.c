/*-------------------------------------------------------------------------
 *
 * mailbox.c
 *	  Events on their way from libuv's callbacks to the state machine.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/mailbox.h"

void
mailbox_post(Mailbox *mailbox, Event event)
{
	buffer_put(&mailbox->events, &event, sizeof(Event));
}

void
mailbox_post_done(Mailbox *mailbox, ActionKind action)
{
	mailbox_post(mailbox, (Event){.kind = EVENT_DONE, .action = action});
}

void
mailbox_post_failure(Mailbox *mailbox, const Failure *failure)
{
	if (mailbox->failure.sqlstate != 0)
		return;
	mailbox->failure = *failure;
	if (!mailbox->is_deferring)
		mailbox_post(mailbox, (Event){.kind = EVENT_FAILED});
}

void
mailbox_defer_failure(Mailbox *mailbox)
{
	mailbox->is_deferring = true;
}

void
mailbox_admit_failure(Mailbox *mailbox)
{
	if (mailbox->is_deferring && mailbox->failure.sqlstate != 0)
		mailbox_post(mailbox, (Event){.kind = EVENT_FAILED});
	mailbox->is_deferring = false;
}

bool
mailbox_take(Mailbox *mailbox, Event *event)
{
	if (mailbox->n_taken * sizeof(Event) == mailbox->events.len)
	{
		mailbox->events.len = mailbox->n_taken = 0;
		return false;
	}
	*event = ((Event *) mailbox->events.data)[mailbox->n_taken++];
	return true;
}

void
mailbox_clear(Mailbox *mailbox)
{
	buffer_free(&mailbox->events);
	mailbox->n_taken = 0;
	mailbox->failure.sqlstate = 0;
	mailbox->is_deferring = false;
}
