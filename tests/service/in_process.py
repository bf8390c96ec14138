"""Runs the service's transactions in the test's own process, without HTTP."""

import contextlib

from regretless.service.runtime.transaction_runner import TransactionJob, TransactionRunner
from regretless.storage.sql.connection import Database


@contextlib.contextmanager
def open_runner(database_url):
    with (
        Database(database_url, writable=True) as database,
        contextlib.closing(TransactionRunner(database, 0)) as runner,
    ):
        yield runner


def run_job(runner, job):
    runner.run_jobs([job])
    return job.result


def call_in_transaction(runner, function, *arguments):
    return run_job(runner, TransactionJob(lambda transaction: function(transaction, *arguments)))
