/*-------------------------------------------------------------------------
 *
 * errors.h
 *	  The extension's SQLSTATEs, and errors that travel between processes.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_PULSAR_ERRORS_H
#define PG_PULSAR_ERRORS_H

#define PULSAR_SQLSTATE(n)                                                     \
	MAKE_SQLSTATE('P', 'S', '0' + (n) / 100, '0' + (n) / 10 % 10,              \
				  '0' + (n) % 10)

/* With the steps that raise each.  A test compares docs/errors.md with this. */
enum
{
	ERRCODE_NEW_TRANSACTION_TIMEOUT = PULSAR_SQLSTATE(1), /* begin */
	ERRCODE_INVALID_TXN_STATUS = PULSAR_SQLSTATE(2),	  /* send, ack, end */
	ERRCODE_TRANSACTION_CONFLICT = PULSAR_SQLSTATE(3),	  /* ack */
	ERRCODE_TRANSACTION_NOT_FOUND = PULSAR_SQLSTATE(4),	  /* end */
	ERRCODE_END_TRANSACTION_TIMEOUT = PULSAR_SQLSTATE(5), /* end */
	ERRCODE_NOT_ALLOWED = PULSAR_SQLSTATE(6),			  /* broker */
	ERRCODE_HANDLER_CLOSED = PULSAR_SQLSTATE(7),		  /* broker */
	ERRCODE_OPERATION_TIMEOUT = PULSAR_SQLSTATE(8),		  /* broker */
	ERRCODE_BACKLOG_FULL = PULSAR_SQLSTATE(9)			  /* send */
};

/* PS1nn is Pulsar's ServerError nn. */
#define ERRCODE_FROM_BROKER(error)                                             \
	PULSAR_SQLSTATE(100 + ((unsigned) (error) < 100 ? (int) (error) : 0))

#define FAILURE_TEXT_SIZE 640

/*
 * An error as plain data, so that it can be made where ereport is forbidden
 * and be copied through shared memory.  The texts are valid in the database's
 * encoding.
 */
typedef struct Failure
{
	int sqlstate;	/* 0 if nothing failed */
	bool transient; /* trying again soon may help */
	bool is_move;	/* the topic is leaving its broker, or has none yet */
	char message[FAILURE_TEXT_SIZE];
	char detail[FAILURE_TEXT_SIZE];
	char hint[FAILURE_TEXT_SIZE / 4];
} Failure;

/* These never raise an error, and take any bytes in their arguments. */
extern void failure_set(Failure *failure, int sqlstate, const char *format, ...)
	pg_attribute_printf(3, 4);
/* Replaces only the message, which must not be among the arguments. */
extern void failure_reword(Failure *failure, const char *format, ...)
	pg_attribute_printf(2, 3);
extern void failure_set_detail(Failure *failure, const char *format, ...)
	pg_attribute_printf(2, 3);
extern void failure_set_hint(Failure *failure, const char *hint);
extern void failure_make_ascii(Failure *failure);
extern void make_ascii(char *text);

/* A cancel, a lock that was not had, a deadlock or a serialization failure. */
extern bool error_is_of_timing(const ErrorData *error);

extern void failure_report(int elevel, const Failure *failure);

#endif /* PG_PULSAR_ERRORS_H */
