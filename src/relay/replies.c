/*-------------------------------------------------------------------------
 *
 * replies.c
 *	  Turning the client's replies into errors for users.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/replies.h"

bool
reply_is_lasting_refusal(const Reply *reply)
{
	if (reply->kind != REPLY_REFUSED)
		return false;

	switch (reply->error)
	{
		case SERVER_AUTHENTICATION_ERROR:
		case SERVER_AUTHORIZATION_ERROR:
		case SERVER_CONSUMER_BUSY:
		case SERVER_QUOTA_HOLD:
		case SERVER_QUOTA_EXCEPTION:
		case SERVER_TOPIC_NOT_FOUND:
		case SERVER_SUBSCRIPTION_NOT_FOUND:
		case SERVER_TOPIC_TERMINATED:
		case SERVER_INVALID_TOPIC_NAME:
		case SERVER_INCOMPATIBLE_SCHEMA:
		case SERVER_CONSUMER_ASSIGN_ERROR:
		case SERVER_NOT_ALLOWED:
		case SERVER_PRODUCER_FENCED:
			return true;
		default:
			return false;
	}
}

/* The broker sends some refusals without a word. */
static const char *
text_of(const Reply *reply)
{
	if (reply->text[0] != '\0')
		return reply->text;
	return reply->error == SERVER_TOPIC_NOT_FOUND
			   ? "topic not found"
			   : "the broker refused without saying why";
}

void
failure_from_reply(Failure *failure, const Reply *reply)
{
	failure_set(failure,
				reply->kind == REPLY_REFUSED ? ERRCODE_FROM_BROKER(reply->error)
											 : ERRCODE_OPERATION_TIMEOUT,
				"%s", text_of(reply));
	failure->transient = !reply_is_lasting_refusal(reply);
}

void
failure_from_topic_reply(Failure *failure, const Reply *reply,
						 const char *topic)
{
	failure_from_reply(failure, reply);
	failure_set_detail(failure, "The topic is \"%s\".", topic);
}

void
failure_from_coordinator_reply(Failure *failure, const Reply *reply)
{
	if (reply->kind == REPLY_REFUSED && reply->error == SERVER_NOT_ALLOWED)
	{
		failure_set(failure, ERRCODE_NOT_ALLOWED,
					"the broker does not allow transactions");
		failure_set_detail(failure, "%s", reply->text);
		failure_set_hint(
			failure, "Set transactionCoordinatorEnabled=true on every broker.");
		return;
	}
	failure_from_reply(failure, reply);
	failure->transient = true;
}
