/*-------------------------------------------------------------------------
 *
 * attempt.c
 *	  Catching the errors that bad input causes.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "codec/attempt.h"

typedef struct InputCall
{
	PGFunction input;
	const char *text;
	Datum result;
} InputCall;

ErrorData *
attempt(void (*work)(void *arg), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		work(arg);
	}
	PG_CATCH();
	{
		int category = ERRCODE_TO_CATEGORY(geterrcode());

		if (category != ERRCODE_DATA_EXCEPTION &&
			category != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

char *
error_text(const ErrorData *error)
{
	if (error == NULL)
		return NULL;
	return error->detail ? psprintf("%s (%s)", error->message, error->detail)
						 : error->message;
}

static void
call_input(void *arg)
{
	InputCall *call = arg;

	call->result =
		DirectFunctionCall3(call->input, CStringGetDatum(call->text),
							ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

bool
attempt_input(PGFunction input, const char *text, Datum *result)
{
	InputCall call = {input, text};
	ErrorData *error = attempt(call_input, &call);

	*result = call.result;
	if (error == NULL)
		return true;
	FreeErrorData(error);
	return false;
}
