from care_eval.planning.record import StudyRecord
from care_eval.stages.job import run_job
from care_eval.stages.record import record_study

if __name__ == "__main__":
    run_job(record_study, study=StudyRecord.model_validate_json)
