/*-------------------------------------------------------------------------
 *
 * attempt.h
 *	  Catching the errors that bad input causes.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_ATTEMPT_H
#define CODEC_ATTEMPT_H

#include "fmgr.h"

/*
 * Returns NULL if the work succeeds, or else its error, if that is a data
 * exception or an exceeded limit.  There is no subtransaction, so the work must
 * hold nothing but memory when it fails.
 */
extern ErrorData *attempt(void (*work)(void *arg), void *arg);

/* Its message and detail as one phrase; NULL for no error. */
extern char *error_text(const ErrorData *error);

/* Call a type's input function.  Returns false if it refuses the text. */
extern bool attempt_input(PGFunction input, const char *text, Datum *result);

#endif /* CODEC_ATTEMPT_H */
