/*-------------------------------------------------------------------------
 *
 * call.h
 *	  A call for a held session, and its form in transit.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CORRELATION_CALL_H
#define CORRELATION_CALL_H

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/tuplestore.h"

typedef enum CallKind
{
	CALL_STATEMENT,
	CALL_FUNCTION,
	CALL_COMMIT,
	CALL_ROLLBACK
} CallKind;

typedef struct Statement
{
	const char *datasource; /* NULL for this database */
	const char *text;		/* with $n for its placeholders */
	int n_parameters;
	Oid *types;			 /* UNKNOWNOID where the statement is to decide */
	const char **values; /* as text, or NULL */
	bool returns_rows;	 /* it is txn_query's */
} Statement;

typedef struct HeldCall
{
	CallKind kind;
	const char *id; /* NULL for a statement that commits by itself */
	bool may_begin; /* its id, if that is not open */
	Statement statement;
	FunctionCallInfo function; /* returns a uuid, a set or void */

	/* Only in the caller: where that set goes, or the statement's rows. */
	Tuplestorestate *rows;

	/* Only in the held session: what the caller's settings were. */
	int lifetime_ms;
	const char **settings;
} HeldCall;

static inline bool
call_is_ending(const HeldCall *call)
{
	return call->kind == CALL_COMMIT || call->kind == CALL_ROLLBACK;
}

extern void call_pack(const HeldCall *call, StringInfo packed);

/* The call points into "packed", and its function is yet to be looked up. */
extern void call_unpack(StringInfo packed, HeldCall *call);

/* Needs a transaction. */
extern void call_adopt_settings(const HeldCall *call);

/* The current values of those that affect parsing, as a key for kept plans. */
extern char *call_parsing_settings(void);

#endif /* CORRELATION_CALL_H */
