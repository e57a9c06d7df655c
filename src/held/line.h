/*-------------------------------------------------------------------------
 *
 * line.h
 *	  The queues between a held session and its caller of the moment.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_LINE_H
#define HELD_LINE_H

#include "access/htup.h"
#include "lib/stringinfo.h"
#include "storage/shm_mq.h"
#include "utils/tuplestore.h"

#include "ipc/held_slots.h"

/* The caller's end. */
typedef struct Line
{
	HeldSlot *slot;
	shm_mq_handle *requests;
	shm_mq_handle *replies;
	bool has_sent;
	ErrorData *error; /* the last that the session has reported */
} Line;

/* Post a call in line->slot.  Returns false if its worker is gone. */
extern bool line_open(Line *line);

/* Send and receive what can be without waiting.  Notices are passed on. */
extern void line_advance(Line *line, const StringInfoData *request,
						 Tuplestorestate *rows);

/* Give up the slot, and cancel the call if it is still running. */
extern void line_close(Line *line);

/* The held session's end.  During a call, ereport() goes to the caller. */
extern bool line_take_call(HeldSlot *slot);
extern void line_receive(StringInfo request);
extern void line_send_row(HeapTuple row);
extern void line_check_caller(void);

/* "answer" is NULL if the call failed. */
extern void line_finish_call(const Answer *answer);

#endif /* HELD_LINE_H */
