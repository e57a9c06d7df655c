/*-------------------------------------------------------------------------
 *
 * stages.h
 *	  Serving txn_prepare_commit.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STAGES_H
#define RELAY_STAGES_H

#include "relay/dispatch.h"
#include "relay/picker.h"
#include "relay/request.h"

typedef struct Stages
{
	const Machine *machine;
	Dispatch *dispatch;
	Picker *picker;
	List *orders;
	struct StageOrder *under_way;
	bool went_last; /* rather than a load of the journal's */
} Stages;

/*
 * To be called in every turn until it returns true: the operations are then
 * staged, unless the failure has a SQLSTATE.
 */
extern bool stages_serve(Stages *stages, int session, const Request *request,
						 Bytes draft, Failure *failure);

/* Returns true with an EVENT_UNSTAGE if some stage, or "all", has to go. */
extern bool stages_next_unwanted(Stages *stages, bool all, Event *event);

/* The picker has just found that no row is free to go. */
extern void stages_note_nothing_to_deliver(Stages *stages);

/* While idle: returns true with an EVENT_STAGE if one goes before "next". */
extern bool stages_next(Stages *stages, const Load *next, Event *event);

/* The load being staged, or NULL; and what can become of it. */
extern Load *stages_load(const Stages *stages);
extern void stages_note_done(Stages *stages);
extern void stages_note_refusal(Stages *stages, const Refusal *refusal);
extern void stages_note_dropped(Stages *stages);

extern void stages_free(Stages *stages);

#endif /* RELAY_STAGES_H */
