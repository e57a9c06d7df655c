/*-------------------------------------------------------------------------
 *
 * errors.c
 *	  Errors that travel between processes.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "errors.h"

/*
 * A broker's words can be any bytes, and truncation can split a character.
 * Neither may forge a log line or break the conversion to a client's encoding.
 */
static void
make_printable(char *text)
{
	char *end = text + strlen(text);

	while (text < end)
	{
		int len =
			pg_encoding_verifymbchar(GetDatabaseEncoding(), text, end - text);

		if (*text == '\n' || *text == '\r' || *text == '\t')
			*text++ = ' ';
		else if (len <= 0 || (unsigned char) *text < ' ')
			*text++ = '?';
		else
			text += len;
	}
}

static void pg_attribute_printf(2, 0)
	format_text(char text[FAILURE_TEXT_SIZE], const char *format,
				va_list arguments)
{
	static const char ellipsis[] = "...";

	if (vsnprintf(text, FAILURE_TEXT_SIZE, format, arguments) >=
		FAILURE_TEXT_SIZE)
		memcpy(text + FAILURE_TEXT_SIZE - sizeof(ellipsis), ellipsis,
			   sizeof(ellipsis));
	make_printable(text);
}

void
failure_set(Failure *failure, int sqlstate, const char *format, ...)
{
	va_list arguments;

	memset(failure, 0, sizeof(Failure));
	failure->sqlstate = sqlstate;
	va_start(arguments, format);
	format_text(failure->message, format, arguments);
	va_end(arguments);
}

void
failure_reword(Failure *failure, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	format_text(failure->message, format, arguments);
	va_end(arguments);
}

void
failure_set_detail(Failure *failure, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	format_text(failure->detail, format, arguments);
	va_end(arguments);
}

void
failure_set_hint(Failure *failure, const char *hint)
{
	strlcpy(failure->hint, hint, sizeof(failure->hint));
}

void
make_ascii(char *text)
{
	for (; *text != '\0'; text++)
		if (IS_HIGHBIT_SET(*text))
			*text = '?';
}

void
failure_make_ascii(Failure *failure)
{
	make_ascii(failure->message);
	make_ascii(failure->detail);
	make_ascii(failure->hint);
}

void
failure_report(int elevel, const Failure *failure)
{
	ereport(elevel, (errcode(failure->sqlstate), errmsg("%s", failure->message),
					 failure->detail[0] ? errdetail("%s", failure->detail) : 0,
					 failure->hint[0] ? errhint("%s", failure->hint) : 0));
}

bool
error_is_of_timing(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
			   ERRCODE_TRANSACTION_ROLLBACK;
}
