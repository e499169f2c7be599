import numpy as np
from synthetic_drive import AT_SITE, IMAGERY, Peak, PeakMatcher, drive_along, observing

from crossview_ros.geometry.poses import Pose2
from crossview_ros.localizer import Localizer
from crossview_ros.matching.loading import load_matcher
from crossview_ros.training import lock_fitting
from crossview_ros.training.lock_fitting import MARGIN, View, fit, searches


def views(peaks):
    drive, found = drive_along(length_m=50, gnss="rtk"), []
    with observing(drive):
        localizer = Localizer(AT_SITE, PeakMatcher(drive, peaks), IMAGERY)
    for query in filter(None, map(localizer.add, drive.measurements)):
        localizer.prepare()
        keyframe = localizer.epoch.keyframes[query]
        found.append(View(localizer.match(query), keyframe.placement, keyframe.prior, drive.pose_at(query.stamp_ns)))
    return found


def test_the_threshold_rises_above_a_false_place_that_lasts_for_a_while():
    right = views(lambda time_s, truth: [Peak(truth)])
    misled = views(lambda time_s, truth: [Peak(Pose2(0, 4) @ truth)] if time_s < 8 else [])
    easy, hard = (fit([(right, wrong)])[0] for wrong in (views(lambda time_s, truth: []), misled))
    assert easy.log_odds == round(MARGIN, 1) < hard.log_odds - 3
    assert easy.locks == hard.locks == 1
    assert 15 < easy.mean_distance_m < hard.mean_distance_m < 50


def test_a_search_scores_its_own_imagery_above_the_mirrored(monkeypatch):
    monkeypatch.setattr(lock_fitting, "LENGTH_M", 22.0)
    right, mirrored = searches(AT_SITE, load_matcher(AT_SITE.model), 0)
    assert len(right) == len(mirrored) > 5
    assert np.mean([view.match.evidence for view in right]) > np.mean([view.match.evidence for view in mirrored]) + 2
