"""What each phase of the pipeline does, as plain functions of the job and one element. None imports Beam."""
